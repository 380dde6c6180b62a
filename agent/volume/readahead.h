/*
 * A hit on the cache's disk takes several times as long as one in memory, and blocks that lie
 * together are often read together. So the second hit in a cluster brings the rest into memory.
 */
#pragma once

#include "agent/volume/cache.h"
#include "agent/volume/request.h"

#define RECENT_CLUSTERS 16

struct readahead {
    struct cache *cache;

    uint64_t recent[RECENT_CLUSTERS]; /* 1 + each cluster that has had one hit */
    struct disk_read *read;           /* one at a time; no request waits for it */
    uint64_t first;
};

/* The disk is serving this request. */
void readahead_note_hit(struct readahead *ahead, const struct request *request);

/* Takes what has arrived into memory. */
void readahead_collect(struct readahead *ahead, uint64_t now);

void readahead_clear(struct readahead *ahead);
