#include "agent/volume/known.h"

#include <string.h>

struct known_block {
    uint64_t number; /* the key */
    GList link;
    uint8_t content[VOLUME_BLOCK];
};

/* With what malloc() and the table add. */
#define BLOCK_MEMORY (sizeof(struct known_block) + 48)

void known_init(struct known *known, uint64_t memory_limit)
{
    *known = (struct known){
        .blocks = g_hash_table_new(g_int64_hash, g_int64_equal),
        .capacity = memory_limit / BLOCK_MEMORY,
    };
}

void known_clear(struct known *known)
{
    known_forget_all(known);
    g_hash_table_destroy(known->blocks);
}

uint64_t known_memory(const struct known *known)
{
    return known->by_use.length * BLOCK_MEMORY;
}

static struct known_block *use(struct known *known, uint64_t number)
{
    struct known_block *block = g_hash_table_lookup(known->blocks, &number);
    if (block) {
        g_queue_unlink(&known->by_use, &block->link);
        g_queue_push_head_link(&known->by_use, &block->link);
    }
    return block;
}

static struct known_block *take_out(struct known *known, struct known_block *block)
{
    g_hash_table_remove(known->blocks, block);
    g_queue_unlink(&known->by_use, &block->link);
    return block;
}

const uint8_t *known_find(struct known *known, uint64_t offset)
{
    const struct known_block *block = use(known, offset / VOLUME_BLOCK);
    return block ? block->content + offset % VOLUME_BLOCK : NULL;
}

void known_note(struct known *known, uint64_t offset, const uint8_t *data, uint32_t length,
                bool admit)
{
    struct known_block *block = use(known, offset / VOLUME_BLOCK);
    if (!block) {
        if (!admit || length < VOLUME_BLOCK || known->capacity == 0)
            return;
        block = known->by_use.length < known->capacity ? g_new(struct known_block, 1)
                                                       : take_out(known, known->by_use.tail->data);
        block->number = offset / VOLUME_BLOCK;
        block->link = (GList){.data = block};
        g_hash_table_add(known->blocks, block);
        g_queue_push_head_link(&known->by_use, &block->link);
    }
    memcpy(block->content + offset % VOLUME_BLOCK, data, length);
}

void known_forget(struct known *known, uint64_t offset, uint64_t length)
{
    uint64_t first = offset / VOLUME_BLOCK, last = (offset + length - 1) / VOLUME_BLOCK;
    if (last - first < known->by_use.length) {
        for (uint64_t number = first; number <= last; number++) {
            struct known_block *block = g_hash_table_lookup(known->blocks, &number);
            if (block)
                g_free(take_out(known, block));
        }
        return;
    }
    for (GList *link = known->by_use.head, *next; link; link = next) {
        struct known_block *block = link->data;
        next = link->next;
        if (first <= block->number && block->number <= last)
            g_free(take_out(known, block));
    }
}

void known_forget_all(struct known *known)
{
    known_forget(known, 0, UINT64_MAX);
}
