/* What statfs says of the lower file system: above all, whether a write can be promised blocks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct space {
    int fd; /* anything on the lower file system; borrowed */
    _Atomic uint64_t measured_us;

    /* In blocks. The first only grows, so an answer that comes late cannot undo a charge. */
    _Atomic uint64_t charged;
    _Atomic uint64_t charge_limit; /* where the free space, beyond a margin, is used up */
    _Atomic uint64_t claimed;

    _Atomic bool has_quotas;
    _Atomic bool forbids_delay; /* it is mounted with sync, or has turned read-only */
};

/* Asks the file system, unless the last answer is recent. Any thread may. */
void space_measure(struct space *space, uint64_t now);

/* Assumes, until the next answer, that this many blocks are gone. */
void space_charge(struct space *space, uint64_t blocks);

/* Blocks that a running call may take at any moment, whatever statfs answers meanwhile. */
struct space_claim {
    struct space *space;
    uint64_t blocks;
};

struct space_claim space_claim(struct space *space, uint64_t bytes);
void space_end_claim(const struct space_claim *claim);

/* Keeps a claim until its scope ends. */
#define KEEP_CLAIM(claim) \
    __attribute__((cleanup(space_end_claim), unused)) struct space_claim kept_claim = (claim)

/* By the last answer, less the charges since and the claims. */
uint64_t space_spare_blocks(const struct space *space);

/* Whether a recent answer shows no quotas, and a block for each range. Makes no system call. */
bool space_is_ample(const struct space *space, uint64_t ranges, uint64_t now);
