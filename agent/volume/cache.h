/*
 * What is known of the target's content, once the commands in flight have succeeded: blocks in
 * memory, blocks on a local disk, and fingerprints of many more. This keeps the three current, and
 * decides by class what enters each. After any failure, its owner must forget it all.
 */
#pragma once

#include "agent/config/options.h"
#include "agent/volume/block_cache.h"
#include "agent/volume/disk_cache.h"
#include "agent/volume/fingerprints.h"
#include "agent/volume/kept.h"

/* Tells what the block at `offset` is, while it is being read or written. */
struct class_source {
    struct block_origin (*look)(void *context, uint64_t offset);
    void *context;
};

#define FORGOTTEN_RANGES 32

struct cache {
    const struct options *options;
    struct stats *stats;
    struct class_source classes;
    uint64_t seed; /* secret, so that nobody can aim at its hashes */

    struct block_cache memory;
    struct disk_cache disk;
    struct fingerprints fingerprints; /* without slots until they are started */
    bool has_started_fingerprints;
    struct kept kept;

    /* A ring. The n-th range that was forgotten is at n % FORGOTTEN_RANGES. */
    uint64_t generation;
    struct {
        uint64_t first, last;
    } forgotten[FORGOTTEN_RANGES];
};

/* Call it once the first four fields are set. `disk` may be NULL. */
void cache_init(struct cache *cache, struct cache_disk *disk);
void cache_clear(struct cache *cache);

/* Until the first call, blocks in memory have the fingerprints' share too. It drops those. */
void cache_start_fingerprints(struct cache *cache);

/* `is_stream`: the request is far into a sequential run. */
struct block_origin cache_classify(const struct cache *cache, uint64_t offset, bool is_stream);

enum block_class cache_class_of(const struct cache *cache, uint64_t offset,
                                enum block_class unless_kept);

/* Those of the block's class, which is `block_class` unless it is kept. */
struct class_stats *cache_stats_of(const struct cache *cache, uint64_t offset,
                                   enum block_class block_class);

/* What a write may be compared with: the content from `offset` to the end of its block, or NULL. */
const uint8_t *cache_base(struct cache *cache, uint64_t offset);

/* The target holds this whole block. */
void cache_note_read(struct cache *cache, uint64_t offset, const uint8_t *content,
                     enum block_class block_class);

/* The piece is being sent, and leaves out `saved_bytes`. `print` is its own, or NULL. */
void cache_note_write(struct cache *cache, const struct piece *piece,
                      const struct fingerprint *print, uint32_t saved_bytes);

void cache_forget(struct cache *cache, uint64_t offset, uint64_t length);
void cache_forget_all(struct cache *cache);

/* Whether that may have befallen the block since `generation` was the cache's. */
bool cache_has_forgotten(const struct cache *cache, uint64_t offset, uint64_t generation);

/* From now on these blocks stay, once they have been read. Errors are those of kept_add(). */
int cache_keep(struct cache *cache, uint64_t offset, uint64_t length);
int cache_drop(struct cache *cache, uint64_t offset, uint64_t length);
uint64_t cache_keep_limit(const struct cache *cache); /* in bytes */

/* Sets the gauges. */
void cache_report(const struct cache *cache);
