/*
 * Whether a ring would pay for one descriptor, going by what the program does with it. A ring saves
 * a request for each overwrite, but costs one for each read, and some hundred microseconds to get.
 *
 * Plain data: no I/O and no locks. Threads may race, and lose counts, which costs only time.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* All zeros is a descriptor that has not been used. */
struct access_pattern {
    _Atomic int score;      /* the requests that a ring has saved of late, or would have */
    _Atomic int failures;   /* grants in a row that were refused, or did not pay */
    _Atomic int writes;     /* ordinary ones since the last grant */
    _Atomic int savings;    /* under this grant */
    _Atomic int read_backs; /* reads that followed a write */
    _Atomic int was_written;
    _Atomic int calls_to_skip;
};

static inline bool pattern_skips_call(struct access_pattern *pattern)
{
    int left = atomic_load_explicit(&pattern->calls_to_skip, memory_order_relaxed);
    if (left > 0)
        atomic_store_explicit(&pattern->calls_to_skip, left - 1, memory_order_relaxed);
    return left > 0;
}

/* For tests: from now on every write asks for a grant, and none is given up. */
void pattern_be_eager(void);

/* Without a grant. Each returns whether to ask for one: for a read, only if its bytes are held. */
bool pattern_note_write(struct access_pattern *pattern, size_t length);
bool pattern_note_read(struct access_pattern *pattern, size_t length);

/* Whether the first of those would still say so. */
bool pattern_wants_grant(const struct access_pattern *pattern);

void pattern_note_grant(struct access_pattern *pattern);

/* After a refusal, and at the end of a grant. */
void pattern_start_over(struct access_pattern *pattern);

/* The file is not on BASS. Calls are skipped, until the descriptor may be another's. */
void pattern_note_foreign(struct access_pattern *pattern);

/* With a grant. The second returns whether to give it up. */
void pattern_note_saving(struct access_pattern *pattern);
bool pattern_note_cost(struct access_pattern *pattern);
