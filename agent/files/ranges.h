/* The held bytes of one file, in order. Plain data: no I/O and no locks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define RANGE_PAGE_SIZE ((uint64_t)4096)

/* What a range costs beyond its bytes: its header, a tree node and two allocator headers. */
#define RANGE_OVERHEAD 96

/* Never empty and never across a page boundary. Ranges in one page do not touch. */
struct range {
    uint64_t offset;
    uint32_t length;
    uint8_t data[];
};

/* All zeros is an empty store, and an empty store owns no memory. */
struct range_store {
    GTree *tree;
    uint64_t bytes;
    uint64_t count;
};

static inline uint64_t range_end(const struct range *range)
{
    return range->offset + range->length;
}

/* Later bytes replace earlier ones. */
void ranges_put(struct range_store *store, uint64_t offset, const void *data, size_t length);

void ranges_erase(struct range_store *store, uint64_t start, uint64_t end);

/* Copies what is held over `buffer`, which stands for the file from `offset` on. */
void ranges_apply(const struct range_store *store, uint64_t offset, void *buffer, size_t length);

/* Whether every byte from `start` up to `end` is held. */
bool ranges_cover(const struct range_store *store, uint64_t start, uint64_t end);

/* Removes the first range that ends after `offset`, for the caller to g_free(); or NULL. */
struct range *ranges_take(struct range_store *store, uint64_t offset);
