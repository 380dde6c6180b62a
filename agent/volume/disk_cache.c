#include "agent/volume/disk_cache.h"

#include <string.h>
#include <xxhash.h>

#include "agent/volume/queue.h"

#define NO_BUFFER UINT16_MAX

struct disk_read {
    struct disk_cache *cache;
    uint64_t first;
    uint32_t count;
    unsigned transfers; /* that have not ended */
    bool has_failed, is_abandoned;
    struct {
        uint16_t buffer;
        uint64_t hash; /* that the index had at the start */
    } blocks[];
};

struct transfer {
    struct slot_transfer io; /* first, so that an ended one leads here */
    GList link;
    uint64_t started_us;
    struct disk_read *read; /* NULL for a write */
};

void disk_cache_init(struct disk_cache *cache)
{
    if (!cache->disk)
        return;
    block_table_init(&cache->table, cache->disk->slots, sizeof *cache->hashes);
    cache->hashes = cache->table.values;
    cache->free_buffers = g_new(uint16_t, cache->disk->buffer_count);
    for (; cache->free_count < cache->disk->buffer_count; cache->free_count++)
        cache->free_buffers[cache->free_count] = cache->free_count;
    cache->takes_writes = true;
}

static uint8_t *buffer_at(const struct disk_cache *cache, uint16_t buffer)
{
    return cache->disk->buffers + (size_t)buffer * VOLUME_BLOCK;
}

static uint64_t hash_of(const struct disk_cache *cache, const uint8_t *content)
{
    return XXH3_64bits_withSeed(content, VOLUME_BLOCK, cache->seed);
}

static unsigned transfers_left(const struct disk_cache *cache)
{
    return MAX_TRANSFERS - cache->gathered.length - cache->in_flight[IO_READ].length -
           cache->in_flight[IO_WRITE].length;
}

/* Adds a slot to the last transfer of the list, or to a new one, and returns its buffer. */
static uint16_t gather(struct disk_cache *cache, GQueue *list, uint32_t slot,
                       struct disk_read *read)
{
    struct transfer *last = g_queue_peek_tail(list);
    if (!last || last->io.count == TRANSFER_MAX_BLOCKS ||
        last->io.first_slot + last->io.count != slot) {
        last = g_new(struct transfer, 1);
        *last = (struct transfer){
            .io = {.direction = read ? IO_READ : IO_WRITE, .first_slot = slot},
            .link.data = last,
            .read = read,
        };
        g_queue_push_tail_link(list, &last->link);
    }
    return last->io.buffers[last->io.count++] = cache->free_buffers[--cache->free_count];
}

static void start_all(struct disk_cache *cache, GQueue *list, uint64_t now)
{
    for (GList *link; (link = g_queue_pop_head_link(list));) {
        struct transfer *transfer = link->data;
        transfer->started_us = now;
        g_queue_push_tail_link(&cache->in_flight[transfer->io.direction], link);
        cache->disk->start(cache->disk, &transfer->io);
    }
}

/* In blocks. Writes leave a quarter of the buffers and transfers to reads; plain data, half. */
static int room_to_write(const struct disk_cache *cache, enum block_class block_class)
{
    if (!cache->takes_writes)
        return 0;
    int quarters = block_class == CLASS_DATA ? 2 : 1;
    return MAX(0, MIN((int)cache->free_count - cache->disk->buffer_count * quarters / 4,
                      (int)transfers_left(cache) - MAX_TRANSFERS * quarters / 4));
}

uint64_t disk_cache_room(const struct disk_cache *cache)
{
    if (!cache->takes_writes || cache->health.is_failed)
        return UINT64_MAX;
    return (uint64_t)room_to_write(cache, CLASS_KEPT) * VOLUME_BLOCK;
}

void disk_cache_offer(struct disk_cache *cache, uint64_t number, const uint8_t *content,
                      enum block_class block_class)
{
    uint32_t slot = block_table_find(&cache->table, number);
    if (slot != NO_SLOT) {
        block_table_use(&cache->table, slot, block_class);
        return;
    }
    if (room_to_write(cache, block_class) == 0 ||
        (slot = block_table_add(&cache->table, number, block_class)) == NO_SLOT)
        return;
    block_table_set_busy(&cache->table, slot, true);
    cache->hashes[slot] = hash_of(cache, content);
    memcpy(buffer_at(cache, gather(cache, &cache->gathered, slot, NULL)), content, VOLUME_BLOCK);
}

void disk_cache_set_class(struct disk_cache *cache, uint64_t number, enum block_class block_class)
{
    uint32_t slot = block_table_find(&cache->table, number);
    if (slot != NO_SLOT)
        block_table_use(&cache->table, slot, block_class);
}

/* NO_SLOT also while it is being written. */
static uint32_t readable_slot(const struct disk_cache *cache, uint64_t number)
{
    uint32_t slot = block_table_find(&cache->table, number);
    return slot == NO_SLOT || block_table_is_busy(&cache->table, slot) ? NO_SLOT : slot;
}

bool disk_cache_has(const struct disk_cache *cache, uint64_t number)
{
    return readable_slot(cache, number) != NO_SLOT;
}

enum block_class disk_cache_class(const struct disk_cache *cache, uint64_t number)
{
    return block_table_class(&cache->table, readable_slot(cache, number));
}

struct disk_read *disk_cache_read(struct disk_cache *cache, uint64_t first, uint32_t count,
                                  const bool *wanted, uint64_t now)
{
    uint32_t needed = 0;
    for (uint32_t i = 0; i < count; needed += wanted[i++])
        if (wanted[i] && !disk_cache_has(cache, first + i))
            return NULL;
    if (needed > MIN(cache->free_count, transfers_left(cache)) ||
        !cache_health_allows(&cache->health, IO_READ, now))
        return NULL;

    struct disk_read *read = g_malloc(sizeof *read + count * sizeof *read->blocks);
    *read = (struct disk_read){.cache = cache, .first = first, .count = count};
    GQueue transfers = G_QUEUE_INIT;
    for (uint32_t i = 0; i < count; i++) {
        read->blocks[i].buffer = NO_BUFFER;
        if (!wanted[i])
            continue;
        uint32_t slot = readable_slot(cache, first + i);
        read->blocks[i].buffer = gather(cache, &transfers, slot, read);
        read->blocks[i].hash = cache->hashes[slot];
    }
    read->transfers = transfers.length;
    start_all(cache, &transfers, now);
    return read;
}

bool disk_read_has_ended(const struct disk_read *read)
{
    return read->transfers == 0;
}

/* Writes do not wait for a read of the disk, so one may have outdated it, or taken its slot. */
const uint8_t *disk_read_content(struct disk_read *read, uint64_t number, uint64_t now)
{
    struct disk_cache *cache = read->cache;
    uint16_t buffer = read->blocks[number - read->first].buffer;
    uint64_t hash = read->blocks[number - read->first].hash;
    uint32_t slot = readable_slot(cache, number);
    if (read->has_failed || buffer == NO_BUFFER || slot == NO_SLOT || cache->hashes[slot] != hash)
        return NULL;
    if (hash_of(cache, buffer_at(cache, buffer)) == hash)
        return buffer_at(cache, buffer);
    block_table_remove(&cache->table, read->first, read->first + read->count - 1);
    cache_health_note_damage(&cache->health, now);
    return NULL;
}

void disk_read_free(struct disk_read *read)
{
    read->is_abandoned = true;
    if (!disk_read_has_ended(read))
        return;
    for (uint32_t i = 0; i < read->count; i++)
        if (read->blocks[i].buffer != NO_BUFFER)
            read->cache->free_buffers[read->cache->free_count++] = read->blocks[i].buffer;
    g_free(read);
}

static void end_transfer(struct disk_cache *cache, struct transfer *transfer)
{
    const struct slot_transfer *io = &transfer->io;
    struct disk_read *read = transfer->read;
    for (uint32_t i = 0; i < io->count; i++) {
        uint64_t number;
        if (io->result < 0 && block_table_number(&cache->table, io->first_slot + i, &number))
            block_table_remove(&cache->table, number, number);
        if (read)
            continue;
        block_table_set_busy(&cache->table, io->first_slot + i, false);
        cache->free_buffers[cache->free_count++] = io->buffers[i];
    }
    if (read) {
        read->has_failed |= io->result < 0;
        if (--read->transfers == 0 && read->is_abandoned)
            disk_read_free(read);
    }
    g_free(transfer);
}

void disk_cache_collect(struct disk_cache *cache, uint64_t now)
{
    if (!cache->disk)
        return;
    for (struct transfer *ended; (ended = g_queue_pop_head(&cache->disk->ended));) {
        cache_health_note_transfer(&cache->health, ended->io.direction, ended->io.result,
                                   ended->started_us, now);
        g_queue_unlink(&cache->in_flight[ended->io.direction], &ended->link);
        end_transfer(cache, ended);
    }
    if (cache->disk->is_gone)
        cache_health_note_disk_gone(&cache->health);
    cache_health_review(&cache->health, now);
    cache->takes_writes = cache_health_allows(&cache->health, IO_WRITE, now);
}

void disk_cache_send(struct disk_cache *cache, uint64_t now, uint64_t *deadline_us)
{
    start_all(cache, &cache->gathered, now);
    for (enum io_direction direction = IO_READ; direction <= IO_WRITE; direction++) {
        const struct transfer *oldest = g_queue_peek_head(&cache->in_flight[direction]);
        if (oldest)
            cache_health_note_wait(&cache->health, direction, oldest->started_us, now, deadline_us);
    }
}

void disk_cache_clear(struct disk_cache *cache)
{
    GQueue *lists[] = {&cache->gathered, &cache->in_flight[IO_READ], &cache->in_flight[IO_WRITE]};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        for (GList *link; (link = g_queue_pop_head_link(lists[i]));)
            end_transfer(cache, link->data);
    block_table_clear(&cache->table);
    g_free(cache->free_buffers);
}
