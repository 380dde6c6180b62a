/* The cache's tier in memory: whole blocks, which can be found by place and by content. */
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
    GQueue by_use[CLASS_COUNT], spare;
    struct cached_block *slab;
    uint32_t *anchors;       /* a lossy table; what it says is checked against the slab */
    uint64_t used, capacity; /* in blocks; may be 0 */
    uint64_t additions;      /* its clock */

    /* For the owner to set after block_cache_init(). */
    bool ranks_classes; /* otherwise simply the least recently used block makes room */
    void (*on_eviction)(void *context, uint64_t number, const uint8_t *content,
                        enum block_class block_class);
    void *context;
};

uint64_t block_cache_capacity(uint64_t memory_limit);
void block_cache_init(struct block_cache *cache, uint64_t memory_limit);
void block_cache_clear(struct block_cache *cache);
uint64_t block_cache_memory(const struct block_cache *cache);

/* The content from `offset` to the end of its block, or NULL. Good until the next change. */
const uint8_t *block_cache_find(struct block_cache *cache, uint64_t offset);

/* As that, but it does not count as a use. */
const uint8_t *block_cache_peek(const struct block_cache *cache, uint64_t offset);

/* Looks for an anchor with the ANCHOR_SIZE bytes at `content`. It may miss one. */
bool block_cache_find_anchor(const struct block_cache *cache, const uint8_t *content,
                             struct anchor *anchor);

/* Adds a block, or replaces it. */
void block_cache_add(struct block_cache *cache, uint64_t number, const uint8_t *content,
                     enum block_class block_class);

/* Changes bytes within one block if that is cached, and then returns the whole block. */
const uint8_t *block_cache_update(struct block_cache *cache, uint64_t offset, const uint8_t *data,
                                  uint32_t length);

void block_cache_set_class(struct block_cache *cache, uint64_t number,
                           enum block_class block_class);

void block_cache_forget(struct block_cache *cache, uint64_t first, uint64_t last);
