/* From an observation to what BASS would save, and how to mount it. Does no I/O. */
#pragma once

#include <stdbool.h>

#include "agent/probe/advice.h"

/* The kinds of source, by what they let BASS do. */
enum setup {
    SETUP_MAILBOX,
    SETUP_STOCK_TARGET,
    SETUP_DIRECTORY,
    SETUPS,
};

struct saving {
    uint64_t bytes;
    uint64_t bytes_at_best; /* if the pages that were rewritten whole had changed little */
};

enum answer {
    ANSWER_NO,
    ANSWER_MAYBE,
    ANSWER_YES,
};

struct probe_verdict {
    enum answer helps;
    char summary[192];
    uint64_t traffic_bytes; /* of the device, with what was still to be written back */
    struct saving savings[SETUPS];
    uint64_t spared_ns; /* of the time that writes were blocked, with any kind of source */
    struct advice advice;
};

void verdict_reach(const struct observation *observation, struct probe_verdict *verdict);

/* What the probe cannot see, as sentences; NULL at the end. */
extern const char *const verdict_blind_spots[];
