#include "agent/volume/known.h"

#include <string.h>
#include <sys/mman.h>

#include "common/bytes.h"
#include "common/util.h"

struct known_block {
    uint64_t number; /* the key, or SPARE */
    GList link;
    uint8_t content[VOLUME_BLOCK];
};

#define SPARE UINT64_MAX

/* An entry is a place in the slab, under a tag that saves most looks at the slab itself. */
#define ANCHORS_PER_BLOCK (VOLUME_BLOCK / KNOWN_ANCHOR_SPACING)
#define ENTRIES_PER_BLOCK (2 * ANCHORS_PER_BLOCK)
#define PLACE_MASK 0xffffffU

#define MAPPED_PER_BLOCK (sizeof(struct known_block) + ENTRIES_PER_BLOCK * sizeof(uint32_t))
#define BLOCK_MEMORY (MAPPED_PER_BLOCK + 32) /* with what the hash table adds */

void known_init(struct known *known, uint64_t memory_limit)
{
    *known = (struct known){
        .blocks = g_hash_table_new(g_int64_hash, g_int64_equal),
        .capacity = memory_limit / BLOCK_MEMORY,
    };
    /* Huge pages, because faulting in a page costs several times as much as filling it. */
    size_t size = known->capacity * MAPPED_PER_BLOCK;
    known->slab = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (known->slab == MAP_FAILED) {
        known->capacity = 0;
        return;
    }
    madvise(known->slab, size, MADV_HUGEPAGE);
    known->anchors = (uint32_t *)(known->slab + known->capacity);
}

void known_clear(struct known *known)
{
    if (known->capacity > 0)
        munmap(known->slab, known->capacity * MAPPED_PER_BLOCK);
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
    block->number = SPARE;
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

static uint32_t *anchor_entry(const struct known *known, const uint8_t *content, uint32_t *tag)
{
    uint64_t hash = get_le64(content) * UINT64_C(0x9e3779b97f4a7c15);
    hash = (hash ^ hash >> 32 ^ get_le64(content + KNOWN_ANCHOR_SIZE - 8)) *
           UINT64_C(0xff51afd7ed558ccd);
    *tag = (uint32_t)hash & ~PLACE_MASK;
    return &known->anchors[(hash >> 32) * (uint32_t)(known->capacity * ENTRIES_PER_BLOCK) >> 32];
}

static void add_anchors(struct known *known, const struct known_block *block, uint32_t start,
                        uint32_t end)
{
    for (uint32_t at = round_up(start, KNOWN_ANCHOR_SPACING); at < end;
         at += KNOWN_ANCHOR_SPACING) {
        uint32_t tag, *entry = anchor_entry(known, block->content + at, &tag);
        uint64_t place = (block - known->slab) * ANCHORS_PER_BLOCK + at / KNOWN_ANCHOR_SPACING;
        if (place <= PLACE_MASK)
            *entry = tag | place;
    }
}

bool known_find_anchor(const struct known *known, const uint8_t *content, struct anchor *anchor)
{
    /* A run of one byte is everywhere, and so says nothing about its surroundings. */
    if (known->used == 0 || memcmp(content, content + 1, KNOWN_ANCHOR_SIZE - 1) == 0)
        return false;
    uint32_t tag, entry = *anchor_entry(known, content, &tag);
    if ((entry & ~PLACE_MASK) != tag)
        return false;

    const struct known_block *block = &known->slab[(entry & PLACE_MASK) / ANCHORS_PER_BLOCK];
    uint32_t at = entry % ANCHORS_PER_BLOCK * KNOWN_ANCHOR_SPACING;
    if (block->number == SPARE || memcmp(block->content + at, content, KNOWN_ANCHOR_SIZE) != 0)
        return false;
    *anchor = (struct anchor){block->number * VOLUME_BLOCK + at, block->content + at};
    return true;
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
    add_anchors(known, block, offset % VOLUME_BLOCK, offset % VOLUME_BLOCK + length);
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
