/* A block device with O_DIRECT: the sectors under a list of extents are moved many at once. */
#include <errno.h>
#include <glib.h>
#include <libaio.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/util.h"
#include "target/store_kinds.h"

#define DEPTH 128
#define MAX_RUN_BYTES MIB

/* The agent keeps its other writes out of the 4 KiB blocks that a batch touches, and no more. */
#define MAX_SECTOR_SIZE 4096

struct device_store {
    struct fd_store base;
    uint32_t sector_size;
    io_context_t context;
};

/* Neighbouring sectors. */
struct run {
    uint64_t offset, end;
    uint8_t *data;
    bool has_gaps; /* some of its bytes are in no extent */
};

/* The runs under a list of extents, ascending and disjoint. */
struct staging {
    struct run *runs;
    size_t count;
    uint8_t *memory;
};

static void staging_release(struct staging *staging)
{
    g_free(staging->runs);
    free(staging->memory);
}

static int by_offset(const void *left, const void *right)
{
    uint64_t a = ((const struct extent *)left)->offset, b = ((const struct extent *)right)->offset;
    return (a > b) - (a < b);
}

static int stage(struct staging *staging, const struct extent *extents, size_t count,
                 uint32_t sector_size)
{
    g_autofree struct extent *sorted = g_memdup2(extents, count * sizeof *extents);
    qsort(sorted, count, sizeof *sorted, by_offset);

    staging->runs = g_new(struct run, count);
    struct run *run = NULL;
    uint64_t covered_end = 0;
    for (const struct extent *extent = sorted; extent < sorted + count; extent++) {
        uint64_t start = round_down(extent->offset, sector_size);
        if (!run || start > run->end ||
            (start == run->end && run->end - run->offset >= MAX_RUN_BYTES)) {
            if (run && covered_end < run->end)
                run->has_gaps = true;
            run = &staging->runs[staging->count++];
            *run = (struct run){.offset = start};
            covered_end = start;
        }
        run->has_gaps |= extent->offset > covered_end;
        covered_end = MAX(covered_end, extent->offset + extent->length);
        run->end = round_up(covered_end, sector_size);
    }
    if (run && covered_end < run->end)
        run->has_gaps = true;

    size_t total = 0;
    for (size_t i = 0; i < staging->count; i++)
        total += staging->runs[i].end - staging->runs[i].offset;
    if (posix_memalign((void **)&staging->memory, MAX_SECTOR_SIZE, total) != 0)
        return -ENOMEM;
    uint8_t *data = staging->memory;
    for (size_t i = 0; i < staging->count; i++) {
        staging->runs[i].data = data;
        data += staging->runs[i].end - staging->runs[i].offset;
    }
    return 0;
}

static uint8_t *staged_bytes(const struct staging *staging, uint64_t offset)
{
    size_t low = 0, high = staging->count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (staging->runs[middle].end <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return staging->runs[low].data + (offset - staging->runs[low].offset);
}

/* Waits for everything that it submitted, also after an error: the buffers are about to go. */
static int submit_and_wait(io_context_t context, struct iocb **requests, int count)
{
    int result = 0, submitted = 0;
    while (submitted < count && result == 0) {
        int taken = io_submit(context, count - submitted, requests + submitted);
        if (taken > 0)
            submitted += taken;
        else
            result = taken < 0 ? taken : -EIO;
    }
    while (submitted > 0) {
        struct io_event events[DEPTH];
        int finished = io_getevents(context, submitted, submitted, events, NULL);
        if (finished < 0 && finished != -EINTR)
            abort();
        for (int i = 0; i < finished; i++, submitted--)
            if (events[i].res != events[i].obj->u.c.nbytes)
                result = (long)events[i].res < 0 ? (int)events[i].res : -EIO;
    }
    return result;
}

enum pass {
    READ_ALL,
    READ_GAPS,
    WRITE_ALL,
};

static int transfer(const struct device_store *device, const struct staging *staging,
                    enum pass pass)
{
    struct iocb blocks[DEPTH], *requests[DEPTH];
    int count = 0;
    for (const struct run *run = staging->runs; run < staging->runs + staging->count; run++) {
        if (pass == READ_GAPS && !run->has_gaps)
            continue;
        requests[count] = &blocks[count];
        (pass == WRITE_ALL ? io_prep_pwrite : io_prep_pread)(
            &blocks[count], device->base.fd, run->data, run->end - run->offset, run->offset);
        if (++count == DEPTH) {
            int result = submit_and_wait(device->context, requests, count);
            if (result < 0)
                return result;
            count = 0;
        }
    }
    return submit_and_wait(device->context, requests, count);
}

static int move_extents(struct store *store, const struct extent *extents, size_t count,
                        bool writing)
{
    if (count == 0)
        return 0;
    const struct device_store *device = (struct device_store *)store;
    __attribute__((cleanup(staging_release))) struct staging staging = {0};
    int result = stage(&staging, extents, count, device->sector_size);
    if (result == 0)
        result = transfer(device, &staging, writing ? READ_GAPS : READ_ALL);
    if (result < 0)
        return result;

    for (const struct extent *extent = extents; extent < extents + count; extent++) {
        uint8_t *staged = staged_bytes(&staging, extent->offset);
        memcpy(writing ? staged : extent->data, writing ? extent->data : staged, extent->length);
    }
    return writing ? transfer(device, &staging, WRITE_ALL) : 0;
}

static int device_read(struct store *store, const struct extent *extents, size_t count)
{
    return move_extents(store, extents, count, false);
}

static int device_write(struct store *store, const struct extent *extents, size_t count)
{
    return move_extents(store, extents, count, true);
}

static void device_close(struct store *store)
{
    struct device_store *device = (struct device_store *)store;
    io_destroy(device->context);
    close(device->base.fd);
    g_free(device);
}

int device_store_new(int fd, struct store **store)
{
    int sector_size;
    if (ioctl(fd, BLKSSZGET, &sector_size) < 0)
        return -errno;
    if (sector_size > MAX_SECTOR_SIZE)
        return -EOPNOTSUPP;
    io_context_t context = NULL;
    int result = io_setup(DEPTH, &context);
    if (result < 0)
        return result;

    struct device_store *device = g_new(struct device_store, 1);
    *device = (struct device_store){
        .base = {{device_read, device_write, fd_store_sync, fd_store_size, device_close}, fd},
        .sector_size = sector_size,
        .context = context,
    };
    *store = &device->base.store;
    return 0;
}
