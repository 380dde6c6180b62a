/* Reads that the cache can serve. They never hold up a write, and none waits long for the disk. */
#pragma once

#include "agent/volume/cache.h"
#include "agent/volume/discards.h"
#include "agent/volume/readahead.h"

struct cache_reads {
    struct cache *cache;
    const struct discards *discards;
    const struct health *health;
    struct readahead *readahead;

    GQueue from_disk; /* in order of arrival */
};

/* Answers the read, or takes it, if all its blocks are cached. */
bool cache_reads_take(struct cache_reads *reads, struct request *request);

/* Answers those that the disk has served. Those that it has not join the requests in `missed`. */
void cache_reads_conclude(struct cache_reads *reads, GQueue *missed, uint64_t now,
                          uint64_t *deadline_us);
