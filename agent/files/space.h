/* What statfs says of the lower file system: above all, whether a write can be promised blocks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct space {
    int fd; /* anything on the lower file system; borrowed */
    _Atomic uint64_t measured_us;
    _Atomic uint64_t spare_blocks; /* beyond a margin */
    _Atomic bool has_quotas;
    _Atomic bool forbids_delay; /* it is mounted with sync, or has turned read-only */
};

/* Asks the file system, unless the last answer is recent. Any thread may. */
void space_measure(struct space *space, uint64_t now);

/* Assumes, until the next answer, that this many blocks are gone. */
void space_charge(struct space *space, uint64_t blocks);

/* Whether a recent answer shows no quotas, and a block for each range. Makes no system call. */
bool space_is_ample(const struct space *space, uint64_t ranges, uint64_t now);
