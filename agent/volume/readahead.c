#include "agent/volume/readahead.h"

#define CLUSTER_BLOCKS 32
#define CLUSTER_BYTES ((uint64_t)CLUSTER_BLOCKS * VOLUME_BLOCK)

/* For metadata and long reads, the file system does that itself. */
static bool may_read_ahead(const struct cache *cache, const struct request *request)
{
    enum block_class block_class = cache_classify(cache, request->offset, false).block_class;
    return request->length <= CLUSTER_BYTES / 4 && block_class != CLASS_METADATA &&
           block_class != CLASS_IDLE;
}

static bool is_second_hit(struct readahead *ahead, uint64_t cluster)
{
    uint64_t *recent = &ahead->recent[cluster % RECENT_CLUSTERS];
    bool is_second = *recent == cluster + 1;
    *recent = is_second ? 0 : cluster + 1;
    return is_second;
}

void readahead_note_hit(struct readahead *ahead, const struct request *request)
{
    struct cache *cache = ahead->cache;
    uint64_t cluster = request->offset / CLUSTER_BYTES;
    if (ahead->read || !may_read_ahead(cache, request) || !is_second_hit(ahead, cluster))
        return;

    ahead->first = cluster * CLUSTER_BLOCKS;
    bool wanted[CLUSTER_BLOCKS];
    for (uint32_t i = 0; i < CLUSTER_BLOCKS; i++) {
        uint64_t offset = (ahead->first + i) * VOLUME_BLOCK;
        wanted[i] = disk_cache_has(&cache->disk, ahead->first + i) &&
                    !block_cache_peek(&cache->memory, offset) &&
                    request_bytes_in(request, offset, VOLUME_BLOCK) == 0;
    }
    ahead->read =
        disk_cache_read(&cache->disk, ahead->first, CLUSTER_BLOCKS, wanted, request->arrived_us);
}

void readahead_collect(struct readahead *ahead, uint64_t now)
{
    if (!ahead->read || !disk_read_has_ended(ahead->read))
        return;
    struct cache *cache = ahead->cache;
    for (uint64_t number = ahead->first; number < ahead->first + CLUSTER_BLOCKS; number++) {
        const uint8_t *content = disk_read_content(ahead->read, number, now);
        if (!content || block_cache_peek(&cache->memory, number * VOLUME_BLOCK))
            continue;
        block_cache_add(&cache->memory, number, content, disk_cache_class(&cache->disk, number));
        stats_add(&cache->stats->readahead_bytes, VOLUME_BLOCK);
    }
    readahead_clear(ahead);
}

void readahead_clear(struct readahead *ahead)
{
    g_clear_pointer(&ahead->read, disk_read_free);
}
