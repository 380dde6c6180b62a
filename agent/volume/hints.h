/* The eBPF log of which bytes of each page were written. One thread owns it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"

#define HINT_PAGE_SIZE 4096
#define HINT_BYTES_PER_BIT 8
#define HINT_WORDS (HINT_PAGE_SIZE / HINT_BYTES_PER_BIT / 64)

/* Bit b of word w stands for the 8 bytes at (64 * w + b) * 8. A hint may be wrong. */
struct hint {
    uint64_t words[HINT_WORDS];
};

struct hints;

/* Watches the ext4 or XFS that is, or will be, mounted from the block device. */
int hints_start(dev_t device, struct hints **hints, struct error *error);
void hints_stop(struct hints *hints);

/*
 * Takes the hint for the page that is being written at `device_offset`; false if there is none.
 * Call it after copying the page, so that bytes written in between are included. It makes no
 * system call. A hint that is never taken is dropped by the next write to the same place.
 */
bool hints_take(struct hints *hints, uint64_t device_offset, struct hint *hint);

/* Whether hints_start() would work on this machine, and if not, why. */
int hints_check(struct error *error);
