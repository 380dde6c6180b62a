/*
 * Witnesses: a few spans whose durable content we know. A LUN that lacks one after a reconnect is
 * another LUN, an older copy of ours, or ours after somebody else has written to it.
 */
#pragma once

#include "agent/volume/queue.h"

#define WITNESS_COUNT 10
#define WITNESS_UUID_SIZE 16

struct witness {
    uint64_t offset, hash;
    uint32_t length; /* 0: unused */
};

struct witnesses {
    struct witness spans[WITNESS_COUNT];
    uint8_t uuid[WITNESS_UUID_SIZE];
    unsigned next;
};

/* `superblock` is the `length` aligned bytes that have the file system's UUID in them. */
void witnesses_set_superblock(struct witnesses *witnesses, uint64_t uuid_offset,
                              const uint8_t *superblock, uint32_t length);

/* Every write is told here as it arrives, and again as a piece once it is durable, in order. */
void witnesses_see_write(struct witnesses *witnesses, const struct block_write *write);
void witnesses_see_durable(struct witnesses *witnesses, const struct piece *piece, bool enlist);

void witnesses_forget(struct witnesses *witnesses, uint64_t offset, uint64_t length);

/* Copies those that no queued write can have changed, and marks the rest of `out` unused. */
void witnesses_select(const struct witnesses *witnesses, const struct queue *queue,
                      struct witness out[WITNESS_COUNT]);
