/* A store in memory that counts what is done to it. */
#pragma once

#include <string.h>

#include "target/store.h"

#define MEMORY_STORE_SIZE (64 * 4096)

struct memory_store {
    struct store store;
    unsigned writes, syncs;
    int sync_result;
    uint8_t bytes[MEMORY_STORE_SIZE];
};

static inline int memory_read(struct store *store, const struct extent *extents, size_t count)
{
    struct memory_store *memory = (struct memory_store *)store;
    for (size_t i = 0; i < count; i++)
        memcpy(extents[i].data, memory->bytes + extents[i].offset, extents[i].length);
    return 0;
}

static inline int memory_write(struct store *store, const struct extent *extents, size_t count)
{
    struct memory_store *memory = (struct memory_store *)store;
    for (size_t i = 0; i < count; i++)
        memcpy(memory->bytes + extents[i].offset, extents[i].data, extents[i].length);
    memory->writes += count;
    return 0;
}

static inline int memory_sync(struct store *store)
{
    struct memory_store *memory = (struct memory_store *)store;
    memory->syncs++;
    return memory->sync_result;
}

static inline uint64_t memory_size(struct store *store)
{
    (void)store;
    return MEMORY_STORE_SIZE;
}

static inline void memory_store_init(struct memory_store *memory)
{
    memset(memory, 0, sizeof *memory);
    memory->store = (struct store){memory_read, memory_write, memory_sync, memory_size, NULL};
}
