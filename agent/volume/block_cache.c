#include "agent/volume/block_cache.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>

#include "agent/volume/retention.h"
#include "common/bytes.h"
#include "common/util.h"

struct cached_block {
    uint64_t number; /* the key, or SPARE */
    GList link;
    uint64_t used_at;
    enum block_class block_class;
    uint8_t content[VOLUME_BLOCK];
};

#define SPARE UINT64_MAX

/* An entry is a place in the slab, under a tag that saves most looks at the slab itself. */
#define ANCHORS_PER_BLOCK (VOLUME_BLOCK / ANCHOR_SPACING)
#define ENTRIES_PER_BLOCK (2 * ANCHORS_PER_BLOCK)
#define PLACE_MASK 0xffffffU

/* Whatever its class, a block stays until this share of the cache has been added after it. */
#define GRACE_DIVISOR 16

#define MAPPED_PER_BLOCK (sizeof(struct cached_block) + ENTRIES_PER_BLOCK * sizeof(uint32_t))
#define BLOCK_MEMORY (MAPPED_PER_BLOCK + 32) /* with what the hash table adds */

uint64_t block_cache_capacity(uint64_t memory_limit)
{
    return memory_limit / BLOCK_MEMORY;
}

void block_cache_init(struct block_cache *cache, uint64_t memory_limit)
{
    *cache = (struct block_cache){
        .blocks = g_hash_table_new(g_int64_hash, g_int64_equal),
        .capacity = block_cache_capacity(memory_limit),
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
    return (cache->used - cache->spare.length) * BLOCK_MEMORY;
}

static struct cached_block *look_up(const struct block_cache *cache, uint64_t number)
{
    return g_hash_table_lookup(cache->blocks, &number);
}

static void make_newest(struct block_cache *cache, struct cached_block *block,
                        enum block_class block_class)
{
    block->block_class = block_class;
    block->used_at = cache->additions;
    g_queue_push_head_link(&cache->by_use[block_class], &block->link);
}

static void use(struct block_cache *cache, struct cached_block *block, enum block_class block_class)
{
    g_queue_unlink(&cache->by_use[block->block_class], &block->link);
    make_newest(cache, block, block_class);
}

static void drop(struct block_cache *cache, struct cached_block *block)
{
    g_hash_table_remove(cache->blocks, block);
    g_queue_unlink(&cache->by_use[block->block_class], &block->link);
    block->number = SPARE;
    g_queue_push_head_link(&cache->spare, &block->link);
}

static double staleness(const struct block_cache *cache, const struct cached_block *block)
{
    double age = (double)(cache->additions - block->used_at);
    if (!cache->ranks_classes)
        return age;
    if (block->block_class == CLASS_KEPT)
        return -INFINITY;
    double overdue = age - (double)cache->capacity / GRACE_DIVISOR;
    return overdue > 0 ? overdue / retention_of(block->block_class) : overdue;
}

static void evict_one(struct block_cache *cache)
{
    struct cached_block *victim = NULL;
    for (enum block_class each = 0; each < CLASS_COUNT; each++) {
        struct cached_block *oldest = g_queue_peek_tail(&cache->by_use[each]);
        if (oldest && (!victim || staleness(cache, oldest) > staleness(cache, victim)))
            victim = oldest;
    }
    assert(victim);
    cache->on_eviction(cache->context, victim->number, victim->content, victim->block_class);
    drop(cache, victim);
}

static struct cached_block *make_room(struct block_cache *cache)
{
    if (!cache->spare.head && cache->used < cache->capacity)
        return &cache->slab[cache->used++];
    if (!cache->spare.head)
        evict_one(cache);
    return g_queue_pop_head_link(&cache->spare)->data;
}

const uint8_t *block_cache_peek(const struct block_cache *cache, uint64_t offset)
{
    const struct cached_block *block = look_up(cache, offset / VOLUME_BLOCK);
    return block ? block->content + offset % VOLUME_BLOCK : NULL;
}

const uint8_t *block_cache_find(struct block_cache *cache, uint64_t offset)
{
    struct cached_block *block = look_up(cache, offset / VOLUME_BLOCK);
    if (!block)
        return NULL;
    use(cache, block, block->block_class);
    return block->content + offset % VOLUME_BLOCK;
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

static void set_bytes(struct block_cache *cache, struct cached_block *block, uint32_t start,
                      const uint8_t *data, uint32_t length)
{
    memcpy(block->content + start, data, length);
    add_anchors(cache, block, start, start + length);
}

void block_cache_add(struct block_cache *cache, uint64_t number, const uint8_t *content,
                     enum block_class block_class)
{
    if (cache->capacity == 0)
        return;
    struct cached_block *block = look_up(cache, number);
    if (block) {
        use(cache, block, block_class);
    } else {
        block = make_room(cache);
        block->number = number;
        block->link = (GList){.data = block};
        g_hash_table_add(cache->blocks, block);
        cache->additions++;
        make_newest(cache, block, block_class);
    }
    set_bytes(cache, block, 0, content, VOLUME_BLOCK);
}

const uint8_t *block_cache_update(struct block_cache *cache, uint64_t offset, const uint8_t *data,
                                  uint32_t length)
{
    struct cached_block *block = look_up(cache, offset / VOLUME_BLOCK);
    if (!block)
        return NULL;
    use(cache, block, block->block_class);
    set_bytes(cache, block, offset % VOLUME_BLOCK, data, length);
    return block->content;
}

void block_cache_set_class(struct block_cache *cache, uint64_t number, enum block_class block_class)
{
    struct cached_block *block = look_up(cache, number);
    if (block)
        use(cache, block, block_class);
}

void block_cache_forget(struct block_cache *cache, uint64_t first, uint64_t last)
{
    if (last - first < cache->used) {
        for (uint64_t number = first; number <= last; number++) {
            struct cached_block *block = look_up(cache, number);
            if (block)
                drop(cache, block);
        }
        return;
    }
    for (struct cached_block *block = cache->slab; block < cache->slab + cache->used; block++)
        if (block->number != SPARE && first <= block->number && block->number <= last)
            drop(cache, block);
}
