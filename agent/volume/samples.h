/*
 * Samples: a few spans whose durable content we know. A LUN that lacks one after a reconnect is
 * another LUN, an older copy of ours, or ours after somebody else has written to it.
 */
#pragma once

#include "agent/volume/queue.h"

#define SAMPLE_COUNT 10
#define SAMPLE_UUID_SIZE 16

/* The superblock keeps a place of its own, because a mount elsewhere would change it. */
enum {
    SAMPLE_UUID,
    SAMPLE_SUPERBLOCK,
    SAMPLE_FIRST_RECENT
};

struct sample {
    uint64_t offset, hash;
    uint32_t length; /* 0: unused */
};

struct samples {
    struct sample spans[SAMPLE_COUNT];
    uint8_t uuid[SAMPLE_UUID_SIZE];
    unsigned next;
};

/* `superblock` is the `length` aligned bytes that have the file system's UUID in them. */
void samples_set_superblock(struct samples *samples, uint64_t uuid_offset,
                            const uint8_t *superblock, uint32_t length);

/* Every write is told here as it arrives, and again as a piece once it is durable, in order. */
void samples_see_write(struct samples *samples, const struct block_write *write);
void samples_see_durable(struct samples *samples, const struct piece *piece, bool enlist);

void samples_forget(struct samples *samples, uint64_t offset, uint64_t length);

/* Copies those that no unflushed write can have changed, and marks the rest of `out` unused. */
void samples_select(const struct samples *samples, const struct queue *queue,
                    struct sample out[SAMPLE_COUNT]);

bool sample_matches(const struct sample *sample, const uint8_t *content);
