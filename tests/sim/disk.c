#include "tests/sim/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#define SECTORS (LUN_SIZE / SECTOR)

int disk_read(struct disk *disk, const struct extent *extent)
{
    for (uint64_t block = extent->offset / BLOCK; block * BLOCK < extent_end(extent); block++)
        if (disk->unreadable[block])
            return -EIO;
    memcpy(extent->data, disk->cached + extent->offset, extent->length);
    return 0;
}

int disk_write(struct disk *disk, const struct extent *extent, enum writer writer)
{
    if (disk->forbidden)
        world_fail("byte %" PRIu64 " of %s was written", extent->offset, disk->forbidden);
    bool fails = disk->writes_to_fail > 0 && disk->writes_to_fail--;
    for (uint64_t at = extent->offset, end; at < extent_end(extent); at = end) {
        end = MIN(extent_end(extent), round_down(at, BLOCK) + BLOCK);
        /* The rest of a block has to be read. */
        if ((end - at < BLOCK && disk->unreadable[at / BLOCK]) || (fails && one_in(2)))
            return -EIO;
        disk->unreadable[at / BLOCK] = false;
        memcpy(disk->cached + at, extent->data + (at - extent->offset), end - at);
        memset(disk->writer + at / SECTOR, writer, round_up(end, SECTOR) / SECTOR - at / SECTOR);
        disk->changes++;
    }
    return fails ? -EIO : 0;
}

static void settle(struct disk *disk, size_t sector, bool kept)
{
    uint8_t *cached = disk->cached + sector * SECTOR, *durable = disk->durable + sector * SECTOR;
    memcpy(kept ? durable : cached, kept ? cached : durable, SECTOR);
    disk->writer[sector] = WRITER_NONE;
    disk->changes++;
}

int disk_sync(struct disk *disk)
{
    if (disk->before_sync)
        disk->before_sync(disk->context);
    bool fails = disk->syncs_to_fail > 0 && disk->syncs_to_fail--;
    for (size_t sector = 0; sector < SECTORS; sector++)
        if (disk->writer[sector])
            settle(disk, sector, !fails || one_in(2));
    return fails ? -EIO : 0;
}

void disk_write_through(struct disk *disk, const struct extent *extent)
{
    for (uint64_t at = round_down(extent->offset, SECTOR); at < extent_end(extent); at += SECTOR)
        settle(disk, at / SECTOR, true);
}

void disk_write_back(struct disk *disk)
{
    for (size_t sector = 0; sector < SECTORS; sector++)
        if (disk->writer[sector] && one_in(3))
            settle(disk, sector, true);
}

void disk_lose_writes_of(struct disk *disk, enum writer writer)
{
    for (size_t sector = 0; sector < SECTORS; sector++)
        if (disk->writer[sector] == writer)
            settle(disk, sector, one_in(3));
}

void disk_lose_cache(struct disk *disk)
{
    disk_lose_writes_of(disk, WRITER_LUN);
    disk_lose_writes_of(disk, WRITER_MAILBOX);
}

bool disk_is_dirty(const struct disk *disk)
{
    return memchr(disk->writer, WRITER_LUN, SECTORS) ||
           memchr(disk->writer, WRITER_MAILBOX, SECTORS);
}

void disk_crash_image(const struct disk *disk, unsigned quarters, uint8_t *image)
{
    memcpy(image, disk->durable, LUN_SIZE);
    for (size_t sector = 0; sector < SECTORS; sector++)
        if (disk->writer[sector] && random_below(4) < quarters)
            memcpy(image + sector * SECTOR, disk->cached + sector * SECTOR, SECTOR);
}

static int store_read(struct store *store, const struct extent *extents, size_t count)
{
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = disk_read((struct disk *)store, &extents[i]);
    return result;
}

static int store_write(struct store *store, const struct extent *extents, size_t count)
{
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        result = disk_write((struct disk *)store, &extents[i], WRITER_MAILBOX);
    return result;
}

static int store_sync(struct store *store)
{
    return disk_sync((struct disk *)store);
}

static uint64_t store_size(struct store *store)
{
    (void)store;
    return LUN_SIZE;
}

void disk_init(struct disk *disk, const uint8_t *content)
{
    memset(disk, 0, sizeof *disk);
    disk->store = (struct store){store_read, store_write, store_sync, store_size, NULL};
    memcpy(disk->cached, content, LUN_SIZE);
    memcpy(disk->durable, content, LUN_SIZE);
}
