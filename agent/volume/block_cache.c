#include "agent/volume/block_cache.h"

#include <string.h>
#include <sys/mman.h>

#include "common/bytes.h"
#include "common/util.h"

struct cached_block {
    uint64_t number; /* the key, or SPARE */
    GList link;
    uint8_t content[VOLUME_BLOCK];
};

#define SPARE UINT64_MAX

/* An entry is a place in the slab, under a tag that saves most looks at the slab itself. */
#define ANCHORS_PER_BLOCK (VOLUME_BLOCK / ANCHOR_SPACING)
#define ENTRIES_PER_BLOCK (2 * ANCHORS_PER_BLOCK)
#define PLACE_MASK 0xffffffU

#define MAPPED_PER_BLOCK (sizeof(struct cached_block) + ENTRIES_PER_BLOCK * sizeof(uint32_t))
#define BLOCK_MEMORY (MAPPED_PER_BLOCK + 32) /* with what the hash table adds */

void block_cache_init(struct block_cache *cache, uint64_t memory_limit)
{
    *cache = (struct block_cache){
        .blocks = g_hash_table_new(g_int64_hash, g_int64_equal),
        .capacity = memory_limit / BLOCK_MEMORY,
    };
    /* Huge pages, because faulting in a page costs several times as much as filling it. */
    size_t size = cache->capacity * MAPPED_PER_BLOCK;
    cache->slab = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (cache->slab == MAP_FAILED) {
        cache->capacity = 0;
        return;
    }
    madvise(cache->slab, size, MADV_HUGEPAGE);
    cache->anchors = (uint32_t *)(cache->slab + cache->capacity);
}

void block_cache_clear(struct block_cache *cache)
{
    if (cache->capacity > 0)
        munmap(cache->slab, cache->capacity * MAPPED_PER_BLOCK);
    g_hash_table_destroy(cache->blocks);
}

uint64_t block_cache_memory(const struct block_cache *cache)
{
    return cache->by_use.length * BLOCK_MEMORY;
}

static struct cached_block *use(struct block_cache *cache, uint64_t number)
{
    struct cached_block *block = g_hash_table_lookup(cache->blocks, &number);
    if (block) {
        g_queue_unlink(&cache->by_use, &block->link);
        g_queue_push_head_link(&cache->by_use, &block->link);
    }
    return block;
}

static void drop(struct block_cache *cache, struct cached_block *block)
{
    g_hash_table_remove(cache->blocks, block);
    g_queue_unlink(&cache->by_use, &block->link);
    block->number = SPARE;
    g_queue_push_head_link(&cache->spare, &block->link);
}

static struct cached_block *make_room(struct block_cache *cache)
{
    if (!cache->spare.head && cache->used < cache->capacity)
        return &cache->slab[cache->used++];
    if (!cache->spare.head)
        drop(cache, cache->by_use.tail->data);
    return g_queue_pop_head_link(&cache->spare)->data;
}

const uint8_t *block_cache_find(struct block_cache *cache, uint64_t offset)
{
    const struct cached_block *block = use(cache, offset / VOLUME_BLOCK);
    return block ? block->content + offset % VOLUME_BLOCK : NULL;
}

static uint32_t *anchor_entry(const struct block_cache *cache, const uint8_t *content,
                              uint32_t *tag)
{
    uint64_t hash = get_le64(content) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32 ^ get_le64(content + ANCHOR_SIZE - 8)) * UINT64_C(0xff51afd7ed558ccd);
    *tag = (uint32_t)hash & ~PLACE_MASK;
    return &cache->anchors[(hash >> 32) * (uint32_t)(cache->capacity * ENTRIES_PER_BLOCK) >> 32];
}

static void add_anchors(struct block_cache *cache, const struct cached_block *block, uint32_t start,
                        uint32_t end)
{
    for (uint32_t at = round_up(start, ANCHOR_SPACING); at < end; at += ANCHOR_SPACING) {
        uint32_t tag, *entry = anchor_entry(cache, block->content + at, &tag);
        uint64_t place = (block - cache->slab) * ANCHORS_PER_BLOCK + at / ANCHOR_SPACING;
        if (place <= PLACE_MASK)
            *entry = tag | place;
    }
}

bool block_cache_find_anchor(const struct block_cache *cache, const uint8_t *content,
                             struct anchor *anchor)
{
    /* A run of one byte is everywhere, and so says nothing about its surroundings. */
    if (cache->used == 0 || memcmp(content, content + 1, ANCHOR_SIZE - 1) == 0)
        return false;
    uint32_t tag, entry = *anchor_entry(cache, content, &tag);
    if ((entry & ~PLACE_MASK) != tag)
        return false;

    const struct cached_block *block = &cache->slab[(entry & PLACE_MASK) / ANCHORS_PER_BLOCK];
    uint32_t at = entry % ANCHORS_PER_BLOCK * ANCHOR_SPACING;
    if (block->number == SPARE || memcmp(block->content + at, content, ANCHOR_SIZE) != 0)
        return false;
    *anchor = (struct anchor){block->number * VOLUME_BLOCK + at, block->content + at};
    return true;
}

void block_cache_note(struct block_cache *cache, uint64_t offset, const uint8_t *data,
                      uint32_t length, bool admit)
{
    struct cached_block *block = use(cache, offset / VOLUME_BLOCK);
    if (!block) {
        if (!admit || length < VOLUME_BLOCK || cache->capacity == 0)
            return;
        block = make_room(cache);
        block->number = offset / VOLUME_BLOCK;
        block->link = (GList){.data = block};
        g_hash_table_add(cache->blocks, block);
        g_queue_push_head_link(&cache->by_use, &block->link);
    }
    memcpy(block->content + offset % VOLUME_BLOCK, data, length);
    add_anchors(cache, block, offset % VOLUME_BLOCK, offset % VOLUME_BLOCK + length);
}

void block_cache_forget(struct block_cache *cache, uint64_t offset, uint64_t length)
{
    cache->generation++;
    uint64_t first = offset / VOLUME_BLOCK, last = (offset + length - 1) / VOLUME_BLOCK;
    if (last - first < cache->by_use.length) {
        for (uint64_t number = first; number <= last; number++) {
            struct cached_block *block = g_hash_table_lookup(cache->blocks, &number);
            if (block)
                drop(cache, block);
        }
        return;
    }
    for (GList *link = cache->by_use.head, *next; link; link = next) {
        struct cached_block *block = link->data;
        next = link->next;
        if (first <= block->number && block->number <= last)
            drop(cache, block);
    }
}

void block_cache_forget_all(struct block_cache *cache)
{
    block_cache_forget(cache, 0, UINT64_MAX);
}
