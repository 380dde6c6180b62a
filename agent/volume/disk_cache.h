/*
 * The cache's tier on a local disk. The index and a hash of each block are in memory, so the disk
 * is trusted with nothing. Whatever it cannot take at once is simply not cached.
 */
#pragma once

#include "agent/volume/block_table.h"
#include "agent/volume/cache_disk.h"
#include "agent/volume/cache_health.h"

struct disk_cache {
    struct cache_disk *disk; /* NULL for none: then it has no slots, and every call still works */
    struct cache_health health;
    uint64_t seed;

    struct block_table table;
    uint64_t *hashes; /* by slot */
    uint16_t *free_buffers;
    unsigned free_count;
    bool takes_writes;
    GQueue gathered, in_flight[2]; /* transfers; the latter by direction, oldest first */
};

/* Call it once the first three fields are set. */
void disk_cache_init(struct disk_cache *cache);
void disk_cache_clear(struct disk_cache *cache);

/* Stores a block, or, if it is there, counts that as a use. */
void disk_cache_offer(struct disk_cache *cache, uint64_t number, const uint8_t *content,
                      enum block_class block_class);

void disk_cache_set_class(struct disk_cache *cache, uint64_t number, enum block_class block_class);

/* Whether the block can be read, and if so, in which class it is. */
bool disk_cache_has(const struct disk_cache *cache, uint64_t number);
enum block_class disk_cache_class(const struct disk_cache *cache, uint64_t number);

/* How many bytes it would take at once. UINT64_MAX if waiting would not make that more. */
uint64_t disk_cache_room(const struct disk_cache *cache);

/* Takes note of the transfers that have ended. */
void disk_cache_collect(struct disk_cache *cache, uint64_t now);

/* Starts the writes that have been gathered. */
void disk_cache_send(struct disk_cache *cache, uint64_t now, uint64_t *deadline_us);

struct disk_read;

/* Of `count` blocks from `first` on, reads those that are `wanted`. NULL unless it can read all. */
struct disk_read *disk_cache_read(struct disk_cache *cache, uint64_t first, uint32_t count,
                                  const bool *wanted, uint64_t now);
bool disk_read_has_ended(const struct disk_read *read);

/* Once it has ended: a block's content, if that is intact and still current. Otherwise NULL. */
const uint8_t *disk_read_content(struct disk_read *read, uint64_t number, uint64_t now);

/* At any time. */
void disk_read_free(struct disk_read *read);
