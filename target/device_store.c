#include "target/device_store.h"

#include <errno.h>
#include <glib.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/sector_io.h"
#include "common/util.h"
#include "target/fd_store.h"

/* The agent keeps its other writes out of the 4 KiB blocks that a batch touches, and no more. */
#define BLOCK 4096

struct device_store {
    struct fd_store base;
    struct sector_file file;
};

/* Leaves `failure` as it is if the bytes can be read. */
static bool fails_again(const struct device_store *device, uint64_t start, uint64_t end,
                        struct io_failure *failure)
{
    g_autofree uint8_t *scratch = g_malloc(end - start);
    struct extent extent = {start, end - start, scratch};
    return sector_io_run(&device->file, IO_READ, &extent, 1, failure) < 0;
}

/*
 * Neighbours were read as one, so halve the stretch until it is a block: 8 times for 1 MiB. The
 * halves go one after the other, or the kernel would merge them again.
 */
static void find_bad_block(const struct device_store *device, struct io_failure *failure)
{
    for (;;) {
        uint64_t start = failure->offset, end = start + failure->length;
        uint64_t blocks = (round_up(end, BLOCK) - round_down(start, BLOCK)) / BLOCK;
        uint64_t middle = round_down(start, BLOCK) + blocks / 2 * BLOCK;
        if (blocks == 1 || (!fails_again(device, start, middle, failure) &&
                            !fails_again(device, middle, end, failure)))
            return;
    }
}

static int transfer(struct store *store, enum io_direction direction, const struct extent *extents,
                    size_t count)
{
    struct device_store *device = (struct device_store *)store;
    struct io_failure failure;
    int result = sector_io_run(&device->file, direction, extents, count, &failure);
    if (result < 0) {
        if (failure.direction == IO_READ)
            find_bad_block(device, &failure);
        fd_store_log_failure(&device->base, &failure, result);
    }
    return result;
}

static int device_read(struct store *store, const struct extent *extents, size_t count)
{
    return transfer(store, IO_READ, extents, count);
}

static int device_write(struct store *store, const struct extent *extents, size_t count)
{
    return transfer(store, IO_WRITE, extents, count);
}

static void device_close(struct store *store)
{
    struct device_store *device = (struct device_store *)store;
    async_io_free(device->file.io);
    close(device->base.fd);
    g_free(device);
}

static void note_progress(void *heartbeat)
{
    heartbeat_note_progress(heartbeat);
}

int device_store_new(int fd, struct heartbeat *heartbeat, struct store **store)
{
    int sector_size;
    if (ioctl(fd, BLKSSZGET, &sector_size) < 0)
        return -errno;
    if (sector_size > BLOCK)
        return -EOPNOTSUPP;
    struct async_io *io;
    int result = async_io_new(note_progress, heartbeat, &io);
    if (result < 0)
        return result;

    struct device_store *device = g_new(struct device_store, 1);
    *device = (struct device_store){
        .base.store = {device_read, device_write, fd_store_sync, fd_store_size, device_close},
        .base.fd = fd,
        .base.heartbeat = heartbeat,
        .file = {io, fd, sector_size},
    };
    *store = &device->base.store;
    return 0;
}
