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
struct habit {
    _Atomic int score;      /* the requests that a ring has saved of late, or would have */
    _Atomic int failures;   /* grants in a row that were refused, or did not pay */
    _Atomic int writes;     /* ordinary ones since the last grant */
    _Atomic int savings;    /* under this grant */
    _Atomic int read_backs; /* reads that followed a write */
    _Atomic int was_written;
    _Atomic int calls_to_skip;
};

static inline bool habit_skips_call(struct habit *habit)
{
    int left = atomic_load_explicit(&habit->calls_to_skip, memory_order_relaxed);
    if (left > 0)
        atomic_store_explicit(&habit->calls_to_skip, left - 1, memory_order_relaxed);
    return left > 0;
}

/* For tests: from now on every write asks for a grant, and none is given up. */
void habit_be_eager(void);

/* Without a grant. Each returns whether to ask for one: for a read, only if its bytes are held. */
bool habit_note_write(struct habit *habit, size_t length);
bool habit_note_read(struct habit *habit, size_t length);

/* Whether the first of those would still say so. */
bool habit_wants_grant(const struct habit *habit);

void habit_note_grant(struct habit *habit);

/* After a refusal, and at the end of a grant. */
void habit_start_over(struct habit *habit);

/* The file is not on BASS. Calls are skipped, until the descriptor may be another's. */
void habit_note_foreign(struct habit *habit);

/* With a grant. The second returns whether to give it up. */
void habit_note_saving(struct habit *habit);
bool habit_note_cost(struct habit *habit);
