/*
 * How much may be held: in memory, in files, and in the time that the target needs to store it.
 * Plain arithmetic: no I/O, no clock and no locks.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

/* The longest write. Room is judged by this, so that short writes cannot starve a long one. */
#define BUDGET_MAX_WRITE (256 * KIB)

/* What one file holds, or all of them. */
struct load {
    uint64_t bytes, ranges;
    uint64_t patches; /* the ranges that are expected to become patches of less than a block */
    uint64_t unpaced; /* of one file: overwrites that are not, going by its last drain */
};

struct budget {
    uint64_t memory_bytes, max_age_us;
    unsigned max_files;
    uint64_t patch_rate; /* a second; 0 where nothing goes as a patch */

    struct load held;
    unsigned files;
    uint64_t reserved_bytes; /* of memory, for writes that are about to be held */
};

enum admission {
    ADMIT_NOW,
    ADMIT_AFTER_MEMORY, /* or after a place among the files */
    ADMIT_AFTER_PACING,
};

/* The most memory that holding so many bytes takes, if they lie in one or two places. */
uint64_t budget_cost(uint64_t length);

bool budget_has_memory(const struct budget *budget);

/* Whether a write may be held. `file` is what its file holds; NULL if that is clean. */
enum admission budget_admit(const struct budget *budget, const struct load *file, bool may_patch);

/* Whether files should drain whatever their age. It is so whenever held bytes keep a writer out. */
bool budget_is_pressed(const struct budget *budget);

/* Whether the file gains nothing more by waiting. */
bool budget_is_due(const struct load *file);

/* How many of the file's ranges may go down in one portion, if `drains` share the target. */
uint64_t budget_portion(const struct budget *budget, const struct load *file, unsigned drains);

/*
 * How many writes the last of `promises` may be for, which are then held without being paced. None,
 * if their memory would crowd out other writers.
 */
uint64_t budget_promise(const struct budget *budget, unsigned promises);

/* Whether draining the file now would keep the volume's queue long, and so slow others' syncs. */
bool budget_delays_syncs(const struct budget *budget, const struct load *file);
