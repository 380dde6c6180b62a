#include "agent/volume/known.h"

#include <string.h>
#include <sys/mman.h>

struct known_block {
    uint64_t number; /* the key */
    GList link;
    uint8_t content[VOLUME_BLOCK];
};

/* With what the table adds. */
#define BLOCK_MEMORY (sizeof(struct known_block) + 32)

void known_init(struct known *known, uint64_t memory_limit)
{
    *known = (struct known){
        .blocks = g_hash_table_new(g_int64_hash, g_int64_equal),
        .capacity = memory_limit / BLOCK_MEMORY,
    };
    /* Huge pages, because faulting in a page costs several times as much as filling it. */
    size_t size = known->capacity * sizeof *known->slab;
    known->slab = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (known->slab == MAP_FAILED)
        known->capacity = 0;
    else
        madvise(known->slab, size, MADV_HUGEPAGE);
}

void known_clear(struct known *known)
{
    if (known->capacity > 0)
        munmap(known->slab, known->capacity * sizeof *known->slab);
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

static void drop(struct known *known, struct known_block *block)
{
    g_hash_table_remove(known->blocks, block);
    g_queue_unlink(&known->by_use, &block->link);
    g_queue_push_head_link(&known->spare, &block->link);
}

static struct known_block *make_room(struct known *known)
{
    if (!known->spare.head && known->used < known->capacity)
        return &known->slab[known->used++];
    if (!known->spare.head)
        drop(known, known->by_use.tail->data);
    return g_queue_pop_head_link(&known->spare)->data;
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
        block = make_room(known);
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
                drop(known, block);
        }
        return;
    }
    for (GList *link = known->by_use.head, *next; link; link = next) {
        struct known_block *block = link->data;
        next = link->next;
        if (first <= block->number && block->number <= last)
            drop(known, block);
    }
}

void known_forget_all(struct known *known)
{
    known_forget(known, 0, UINT64_MAX);
}
