/* What a file still has to tell once nothing is held for it. Plain data. */
#pragma once

#include <stdint.h>

#include "agent/files/times.h"

/* As the kernel keeps writeback errors: each open remembers the count at its last sync. */
struct file_errors {
    uint64_t count;
    int last;
    bool unreported;     /* to any open, so one that comes later is told too */
    bool may_be_visible; /* a cache may still show the bytes that were lost */
};

struct file_past {
    struct file_errors errors;
    struct file_times times;
};
