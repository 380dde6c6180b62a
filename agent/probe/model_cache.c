#include "agent/probe/model_cache.h"

#include <glib.h>

#include "agent/probe/model.h"

struct entry {
    uint64_t block; /* first, since the entry is its own key */
    GList link;
    uint64_t used_at;
    enum cache_rank rank;
};

struct model_cache {
    uint64_t blocks;
    uint64_t clock;       /* in uses of blocks */
    uint64_t weight;      /* a power of two */
    GHashTable *entries;  /* owns them */
    GQueue by_age[RANKS]; /* the last used at the head */
};

/* SplitMix64. Any regular pattern of blocks must be sampled evenly. */
static uint64_t hash_of(uint64_t block)
{
    uint64_t hash = block + 0x9e3779b97f4a7c15;
    hash = (hash ^ hash >> 30) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ hash >> 27) * 0x94d049bb133111eb;
    return hash ^ hash >> 31;
}

struct model_cache *model_cache_new(uint64_t blocks)
{
    struct model_cache *cache = g_new(struct model_cache, 1);
    *cache = (struct model_cache){
        .blocks = blocks,
        .weight = 1,
        .entries = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
    };
    return cache;
}

void model_cache_free(struct model_cache *cache)
{
    g_hash_table_unref(cache->entries);
    g_free(cache);
}

uint64_t model_cache_weight(const struct model_cache *cache)
{
    return cache->weight;
}

bool model_cache_follows(const struct model_cache *cache, uint64_t block)
{
    return (hash_of(block) & (cache->weight - 1)) == 0;
}

static void evict(struct model_cache *cache, struct entry *entry)
{
    g_queue_unlink(&cache->by_age[entry->rank], &entry->link);
    g_hash_table_remove(cache->entries, entry);
}

static void follow_half(struct model_cache *cache)
{
    cache->weight *= 2;
    for (int rank = RANK_DATA; rank < RANKS; rank++) {
        for (GList *link = cache->by_age[rank].head, *next; link; link = next) {
            struct entry *entry = link->data;
            next = link->next;
            if (!model_cache_follows(cache, entry->block))
                evict(cache, entry);
        }
    }
}

/* The block that has been unused longest, for its rank. */
static struct entry *choose_victim(struct model_cache *cache)
{
    static const double retentions[RANKS] = {
        [RANK_DATA] = 1, [RANK_SMALL] = SMALL_RETENTION, [RANK_METADATA] = METADATA_RETENTION};
    struct entry *victim = NULL;
    double highest_age = -1;
    for (int rank = RANK_DATA; rank < RANKS; rank++) {
        struct entry *oldest = g_queue_peek_tail(&cache->by_age[rank]);
        double age = oldest ? (cache->clock - oldest->used_at) / retentions[rank] : -1;
        if (age > highest_age) {
            victim = oldest;
            highest_age = age;
        }
    }
    return victim;
}

static void make_fit(struct model_cache *cache)
{
    while (g_hash_table_size(cache->entries) > cache->blocks / cache->weight)
        evict(cache, choose_victim(cache));
    if (g_hash_table_size(cache->entries) > MOST_FOLLOWED_BLOCKS)
        follow_half(cache);
}

bool model_cache_use(struct model_cache *cache, uint64_t block, enum cache_rank rank)
{
    struct entry *entry = g_hash_table_lookup(cache->entries, &block);
    bool was_there = entry != NULL;
    if (rank == RANK_PASSING)
        return was_there;

    if (was_there) {
        g_queue_unlink(&cache->by_age[entry->rank], &entry->link);
    } else {
        entry = g_new(struct entry, 1);
        *entry = (struct entry){.block = block, .link.data = entry};
        g_hash_table_add(cache->entries, entry);
    }
    entry->rank = rank;
    entry->used_at = cache->clock;
    cache->clock += cache->weight;
    g_queue_push_head_link(&cache->by_age[rank], &entry->link);
    make_fit(cache);
    return was_there;
}
