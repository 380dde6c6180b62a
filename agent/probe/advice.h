/* From an observation to the options to mount with. Does no I/O. */
#pragma once

#include "agent/probe/costs.h"
#include "agent/probe/run_advice.h"

struct advice {
    bool is_mount;      /* false if the observation supports no options at all */
    char options[1536]; /* for `bassctl mount -o`, and printable; empty for the defaults */
    char reason[1536];
    double round_trip_us;
    struct overlay_balance balance;       /* of the overlay that the options give */
    struct overlay_balance whole_balance; /* of one on everything */
    /* Not among the options, since only the user knows a directory for it. */
    uint64_t cache_bytes; /* zero, and no sentence, unless a cache is worth having */
    char cache_sentence[256];
    struct run_advice run;
};

void advise(const struct observation *observation, struct advice *advice);
