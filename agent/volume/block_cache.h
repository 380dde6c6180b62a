/*
 * The block cache: what some blocks hold at the target, once the commands in flight have succeeded.
 * The least recently used make room. After any failure, its owner must forget it all.
 */
#pragma once

#include "agent/volume/queue.h"

/* Each cached block can also be found by its content at these places. */
#define ANCHOR_SPACING 256
#define ANCHOR_SIZE 32

struct anchor {
    uint64_t offset;
    const uint8_t *content; /* at that offset, within its whole block */
};

struct block_cache {
    GHashTable *blocks;
    GQueue by_use, spare;
    struct cached_block *slab;
    uint32_t *anchors;       /* a lossy table; what it says is checked against the slab */
    uint64_t used, capacity; /* in blocks; may be 0 */
    uint64_t generation;     /* goes up whenever something is forgotten */
};

void block_cache_init(struct block_cache *cache, uint64_t memory_limit);
void block_cache_clear(struct block_cache *cache);
uint64_t block_cache_memory(const struct block_cache *cache);

/* The content from `offset` to the end of its block, or NULL. Good until the next change. */
const uint8_t *block_cache_find(struct block_cache *cache, uint64_t offset);

/* Looks for an anchor with the ANCHOR_SIZE bytes at `content`. It may miss one. */
bool block_cache_find_anchor(const struct block_cache *cache, const uint8_t *content,
                             struct anchor *anchor);

/* Notes bytes within one block. A block that is not yet cached is added if whole and `admit`. */
void block_cache_note(struct block_cache *cache, uint64_t offset, const uint8_t *data,
                      uint32_t length, bool admit);

void block_cache_forget(struct block_cache *cache, uint64_t offset, uint64_t length);
void block_cache_forget_all(struct block_cache *cache);
