/*
 * Known content: what some blocks hold at the target, once the commands in flight have succeeded.
 * The least recently used make room. After any failure, its owner must forget it all.
 */
#pragma once

#include "agent/volume/queue.h"

/* Each known block can also be found by its content at these places. */
#define KNOWN_ANCHOR_SPACING 256
#define KNOWN_ANCHOR_SIZE 32

struct anchor {
    uint64_t offset;
    const uint8_t *content; /* at that offset, within its whole block */
};

struct known {
    GHashTable *blocks;
    GQueue by_use, spare;
    struct known_block *slab;
    uint32_t *anchors;       /* a lossy table; what it says is checked against the slab */
    uint64_t used, capacity; /* in blocks; may be 0 */
};

void known_init(struct known *known, uint64_t memory_limit);
void known_clear(struct known *known);
uint64_t known_memory(const struct known *known);

/* The content from `offset` to the end of its block, or NULL. Good until the next change. */
const uint8_t *known_find(struct known *known, uint64_t offset);

/* Looks for an anchor with the KNOWN_ANCHOR_SIZE bytes at `content`. It may miss one. */
bool known_find_anchor(const struct known *known, const uint8_t *content, struct anchor *anchor);

/* Notes bytes within one block. A block that is not yet known is added if whole and `admit`. */
void known_note(struct known *known, uint64_t offset, const uint8_t *data, uint32_t length,
                bool admit);

void known_forget(struct known *known, uint64_t offset, uint64_t length);
void known_forget_all(struct known *known);
