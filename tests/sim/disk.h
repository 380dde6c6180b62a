/* A disk with a volatile cache, under both the data LUN and bass-target. */
#pragma once

#include "target/store.h"
#include "tests/sim/world.h"

enum writer {
    WRITER_NONE, /* the sector is durable */
    WRITER_LUN,
    WRITER_MAILBOX,
};

struct disk {
    struct store store; /* bass-target's way in */
    uint8_t cached[LUN_SIZE], durable[LUN_SIZE];
    uint8_t writer[LUN_SIZE / SECTOR];
    bool unreadable[LUN_SIZE / BLOCK]; /* until all of the block is written */
    unsigned writes_to_fail, syncs_to_fail;
    const char *forbidden; /* what it is, if a write to it fails the run */
    uint64_t changes;

    /* A batch's writes are in the cache only between two steps of one command. */
    void (*before_sync)(void *context);
    void *context;
};

/* With `content` durable. */
void disk_init(struct disk *disk, const uint8_t *content);

int disk_read(struct disk *disk, const struct extent *extent);
int disk_write(struct disk *disk, const struct extent *extent, enum writer writer);

/* As Linux does, it forgets what it has failed to write. */
int disk_sync(struct disk *disk);

/* Makes only these sectors durable. */
void disk_write_through(struct disk *disk, const struct extent *extent);

/* Makes some of the cache durable, as a disk may at any time. */
void disk_write_back(struct disk *disk);

void disk_lose_cache(struct disk *disk);
void disk_lose_writes_of(struct disk *disk, enum writer writer);

bool disk_is_dirty(const struct disk *disk);

/* What a power cut would leave, if each cached sector had this chance in 4 of having got there. */
void disk_crash_image(const struct disk *disk, unsigned quarters, uint8_t *image);
