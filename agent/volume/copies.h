/*
 * Finding a piece's bytes elsewhere on the volume. A database's log or journal repeats pages of
 * the database, slightly changed and at any alignment, and the target can copy them for itself.
 */
#pragma once

#include "agent/volume/block_cache.h"
#include "common/records.h"

/* What can be copied from: the block cache, unless the queue has a write to it in flight. */
struct copy_sources {
    struct block_cache *cache;
    const struct queue *queue;
};

/*
 * Adds copies to `copies` that bring `base` closer to the piece, and lays them over it. Returns
 * whether it found any. A search that finds nothing takes some microseconds.
 */
bool copies_find(struct copy_sources sources, const struct piece *piece, uint8_t *base,
                 struct copies *copies);
