/*
 * A read cache that holds no data, and only tells which blocks it would have. Its memory is
 * bounded: when it has too many blocks it halves both the share of them that it follows, chosen by
 * a hash of their numbers, and its own size. The hit rate stays about the same (Waldspurger et al.,
 * SHARDS).
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The higher its rank, the longer an unused block stays. */
enum cache_rank {
    RANK_PASSING, /* may hit, but is not added */
    RANK_DATA,
    RANK_SMALL,
    RANK_METADATA,
    RANKS,
};

struct model_cache;

struct model_cache *model_cache_new(uint64_t blocks);
void model_cache_free(struct model_cache *cache);

/* How many blocks each one that it follows stands for. It only grows. */
uint64_t model_cache_weight(const struct model_cache *cache);

bool model_cache_follows(const struct model_cache *cache, uint64_t block);

/* Reads or writes a block that it follows. True if it was there. */
bool model_cache_use(struct model_cache *cache, uint64_t block, enum cache_rank rank);
