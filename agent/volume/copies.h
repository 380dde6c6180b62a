/*
 * Finding a piece's bytes elsewhere on the volume, from where the target can copy them for itself.
 * A copied file repeats whole blocks. A database's log or journal repeats pages of the database,
 * slightly changed and at any alignment.
 */
#pragma once

#include "agent/volume/cache.h"
#include "common/records.h"

/* What can be copied from: what the cache knows, unless the queue has a write to it in flight. */
struct copy_search {
    struct cache *cache;
    const struct queue *queue;

    int credits[PROGRAM_NUMBERS + CLASS_COUNT];
    uint64_t twin_distance; /* in blocks, from the last block that had a twin; it may wrap */
};

/*
 * Whether to search for a block of this writer. Searches in vain use up a program's credit, which
 * then comes back only slowly: compressed or encrypted data is searched for once in 64 blocks.
 */
bool copy_search_begin(struct copy_search *search, struct block_origin writer);
void copy_search_end(struct copy_search *search, struct block_origin writer, bool has_paid);

/* A block with mostly the same parts, by their fingerprints. */
struct twin {
    uint64_t offset;
    uint32_t differences; /* a bit for each part */
};

bool copies_find_twin(struct copy_search *search, uint64_t offset, const struct fingerprint *wanted,
                      struct twin *twin);

/*
 * Adds copies to `copies` that bring `base` closer to the piece, and lays them over it. Returns
 * whether it found any. A search that finds nothing takes some microseconds.
 */
bool copies_find(const struct copy_search *search, const struct piece *piece, uint8_t *base,
                 struct copies *copies);
