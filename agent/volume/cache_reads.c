#include "agent/volume/cache_reads.h"

struct waiting_read {
    struct request request;
    struct disk_read *read;
};

static uint64_t first_block(const struct request *request)
{
    return request->offset / VOLUME_BLOCK;
}

static uint32_t block_count(const struct request *request)
{
    return (request->offset + request->length - 1) / VOLUME_BLOCK + 1 - first_block(request);
}

static void note_hit(struct cache *cache, const struct request *request, uint64_t offset,
                     const uint8_t *content)
{
    enum block_class block_class = cache_classify(cache, offset, request->is_stream).block_class;
    stats_add(&cache_stats_of(cache, offset, block_class)->hit_bytes,
              request_bytes_in(request, offset, VOLUME_BLOCK));
    if (block_class != CLASS_IDLE && !block_cache_find(&cache->memory, offset))
        cache_note_read(cache, offset, content, block_class);
}

/* `read` may be NULL. False if some block is neither in memory nor in it. */
static bool answer(struct cache_reads *reads, struct request *request, struct disk_read *read,
                   uint64_t now)
{
    uint64_t start = first_block(request) * VOLUME_BLOCK;
    uint64_t length = (uint64_t)block_count(request) * VOLUME_BLOCK;
    g_autoptr(GByteArray) blocks = g_byte_array_sized_new(length);
    for (uint64_t at = 0; at < length; at += VOLUME_BLOCK) {
        const uint8_t *block = block_cache_peek(&reads->cache->memory, start + at);
        if (!block && read)
            block = disk_read_content(read, (start + at) / VOLUME_BLOCK, now);
        if (!block)
            return false;
        g_byte_array_append(blocks, block, VOLUME_BLOCK);
    }
    uint8_t *content = blocks->data;
    for (uint64_t at = 0; at < length; at += VOLUME_BLOCK)
        note_hit(reads->cache, request, start + at, content + at);
    show_unflushed(reads->discards, start, content, length);
    request_answer(request, 0, content + (request->offset - start));
    return true;
}

bool cache_reads_take(struct cache_reads *reads, struct request *request)
{
    struct cache *cache = reads->cache;
    if (!cache->options->cache || !health_trusts_cache(reads->health))
        return false;
    uint64_t first = first_block(request);
    uint32_t count = block_count(request), absent = 0;
    bool *wanted = g_newa(bool, count);
    for (uint32_t i = 0; i < count; i++)
        absent += wanted[i] = !block_cache_peek(&cache->memory, (first + i) * VOLUME_BLOCK);
    if (absent == 0)
        return answer(reads, request, NULL, request->arrived_us);

    struct waiting_read waiting = {
        *request, disk_cache_read(&cache->disk, first, count, wanted, request->arrived_us)};
    if (!waiting.read)
        return false;
    g_queue_push_tail(&reads->from_disk, g_memdup2(&waiting, sizeof waiting));
    readahead_note_hit(reads->readahead, request);
    return true;
}

void cache_reads_conclude(struct cache_reads *reads, GQueue *missed, uint64_t now,
                          uint64_t *deadline_us)
{
    for (GList *link = reads->from_disk.head, *next; link; link = next) {
        next = link->next;
        struct waiting_read *waiting = link->data;
        struct request *request = &waiting->request;
        bool has_ended = disk_read_has_ended(waiting->read);
        if (!has_ended && now < request->arrived_us + DISK_READ_PATIENCE_US) {
            *deadline_us = MIN(*deadline_us, request->arrived_us + DISK_READ_PATIENCE_US);
            continue;
        }
        if (!has_ended || !health_trusts_cache(reads->health) ||
            !answer(reads, request, waiting->read, now))
            requests_add(missed, request)->arrived_us = now;
        disk_read_free(waiting->read);
        g_free(waiting);
        g_queue_delete_link(&reads->from_disk, link);
    }
}
