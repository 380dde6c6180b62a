/* When to flush, and what a flush that has succeeded sets free. One is in flight at a time. */
#pragma once

#include "agent/volume/sector_lane.h"

struct flushes {
    struct dispatch *dispatch;
    struct health *health;
    struct queue *queue;
    struct samples *samples;
    struct discards *discards;
    struct stats *stats;
    _Atomic uint64_t *durable_sequence; /* published before any flush is answered */
    uint64_t interval_us;               /* the longest that a write stays unflushed */
    uint64_t memory_limit;

    GQueue waiting;
    uint64_t due_us;
    bool under_pressure, in_a_hurry;
    bool in_flight;
    uint64_t covered_sequence; /* by the one in flight */

    /* For when there is no mailbox. */
    struct job job;
    bool has_flushed_lun;     /* since the last replay */
    uint64_t marked_sequence; /* was stored at the sector lane's mark; 0 without one */
};

void flushes_submit(struct flushes *flushes, struct request *request);

/* Answers it at once, or else takes it for a flush. The mailbox must be ready for barriers. */
void flushes_submit_barrier(struct flushes *flushes, struct request *request);

/* Call it before a write or a discard goes into the queue. */
void flushes_note_write(struct flushes *flushes, uint64_t now);

/* Whether writers wait for memory. */
void flushes_set_pressure(struct flushes *flushes, bool under_pressure);

/* While on, everything is to be flushed at once. */
void flushes_set_hurry(struct flushes *flushes, bool in_a_hurry);

bool flush_is_wanted(const struct flushes *flushes, uint64_t now, uint64_t *deadline_us);

/* If it returns true, the caller is now to send a flush, and later to call flush_end(). */
bool flush_begin(struct flushes *flushes, uint64_t now);
void flush_end(struct flushes *flushes, bool succeeded, uint64_t now);

/* Whether one could begin now that covers all before the barrier, and its start, wanted or not. */
bool flush_can_confirm_barrier(const struct flushes *flushes);
void flush_begin_now(struct flushes *flushes);

void flush_send_to_data_lun(struct flushes *flushes, struct sector_lane *sectors, uint64_t now,
                            uint64_t *deadline_us);

uint64_t flushes_oldest_us(const struct flushes *flushes);
void flushes_fail(struct flushes *flushes);
void flushes_replay(struct flushes *flushes);
