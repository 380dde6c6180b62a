/* Reads: from the queue, or from the cache or the target with the queue on top. */
#pragma once

#include "agent/volume/cache_reads.h"
#include "agent/volume/streak.h"

struct reads {
    struct dispatch *dispatch;
    struct queue *queue;
    struct cache *cache;
    const struct discards *discards;
    struct cache_reads *from_cache;
    struct stats *stats;

    GQueue waiting; /* in order of arrival, also while they are in flight */
    unsigned in_flight;
    uint64_t last_sent_us;
    struct streaks streaks;
};

void reads_submit(struct reads *reads, struct request *request);
void reads_send(struct reads *reads, uint64_t now);

/*
 * Reads and writes of a block take turns. A piece lets waiting reads go first, but only until it
 * has waited for one in flight; from then on it is `wanted`, and new reads wait for it.
 */
bool reads_let_pass(const struct reads *reads, struct piece *piece);

bool reads_are_recent(const struct reads *reads, uint64_t now);

/* As requests_fail(). */
uint64_t reads_fail(struct reads *reads, uint64_t limit_us);
