#include "common/sector_io.h"

#include <assert.h>
#include <glib.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

/* A transfer stops growing here, so that a long stretch is moved in parallel too. */
#define LONG_TRANSFER MIB

/* Whole sectors, ascending and disjoint. */
struct transfers {
    struct extent *list;
    size_t count;
};

/* The sectors under a list of extents, packed in order into one buffer. */
struct staging {
    uint32_t sector_size;
    struct transfers all;
    struct transfers partial; /* those of them with a byte that is in no extent */
    uint8_t *buffer;
};

/* Adds the sectors under some bytes, which start no lower than those of the call before. */
static void add_sectors(struct transfers *transfers, uint32_t sector_size, uint64_t start,
                        uint64_t end)
{
    start = round_down(start, sector_size);
    end = round_up(end, sector_size);
    if (transfers->count > 0) {
        struct extent *last = &transfers->list[transfers->count - 1];
        if (end <= extent_end(last))
            return;
        if (start <= extent_end(last) && last->length < LONG_TRANSFER) {
            last->length = end - last->offset;
            return;
        }
        start = MAX(start, extent_end(last));
    }
    transfers->list[transfers->count++] = (struct extent){start, end - start, NULL};
}

/* An edge is where covered bytes begin or end. Inside a sector, it makes that sector partial. */
static void add_edge(struct staging *staging, uint64_t offset)
{
    if (offset % staging->sector_size != 0)
        add_sectors(&staging->partial, staging->sector_size, offset, offset);
}

static int by_offset(const void *left, const void *right)
{
    uint64_t a = ((const struct extent *)left)->offset, b = ((const struct extent *)right)->offset;
    return (a > b) - (a < b);
}

static void find_sectors(struct staging *staging, const struct extent *extents, size_t count)
{
    g_autofree struct extent *sorted = g_memdup2(extents, count * sizeof *extents);
    qsort(sorted, count, sizeof *sorted, by_offset);
    staging->all.list = g_new(struct extent, count);
    staging->partial.list = g_new(struct extent, 2 * count);

    uint64_t covered_end = 0;
    for (const struct extent *extent = sorted; extent < sorted + count; extent++) {
        assert(extent->length > 0);
        add_sectors(&staging->all, staging->sector_size, extent->offset, extent_end(extent));
        if (extent->offset > covered_end) {
            add_edge(staging, covered_end);
            add_edge(staging, extent->offset);
        }
        covered_end = MAX(covered_end, extent_end(extent));
    }
    add_edge(staging, covered_end);
}

/* Sectors that touch in the file touch in the buffer, so bytes may run on into the next transfer.
 */
static uint8_t *staged_bytes(const struct staging *staging, uint64_t offset)
{
    const struct extent *list = staging->all.list;
    size_t low = 0, high = staging->all.count - 1;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (extent_end(&list[middle]) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    assert(list[low].offset <= offset && offset < extent_end(&list[low]));
    return list[low].data + (offset - list[low].offset);
}

static void allocate_buffer(struct staging *staging)
{
    size_t size = 0;
    for (size_t i = 0; i < staging->all.count; i++)
        size += staging->all.list[i].length;
    uint8_t *next = staging->buffer = g_aligned_alloc(size, 1, SECTOR_IO_MAX_SECTOR_SIZE);
    for (size_t i = 0; i < staging->all.count; i++) {
        staging->all.list[i].data = next;
        next += staging->all.list[i].length;
    }
    for (size_t i = 0; i < staging->partial.count; i++)
        staging->partial.list[i].data = staged_bytes(staging, staging->partial.list[i].offset);
}

static int read_staged(const struct sector_file *file, const struct staging *staging,
                       const struct extent *extents, size_t count, struct io_failure *failure)
{
    const struct transfers *all = &staging->all;
    int result = async_io_run(file->io, file->fd, IO_READ, all->list, all->count, failure);
    for (size_t i = 0; i < count && result == 0; i++)
        memcpy(extents[i].data, staged_bytes(staging, extents[i].offset), extents[i].length);
    return result;
}

static int write_staged(const struct sector_file *file, const struct staging *staging,
                        const struct extent *extents, size_t count, struct io_failure *failure)
{
    /* A sector that is overwritten whole is not read: that write is what repairs a bad one. */
    const struct transfers *partial = &staging->partial, *all = &staging->all;
    int result = async_io_run(file->io, file->fd, IO_READ, partial->list, partial->count, failure);
    if (result < 0)
        return result;
    for (size_t i = 0; i < count; i++)
        memcpy(staged_bytes(staging, extents[i].offset), extents[i].data, extents[i].length);
    return async_io_run(file->io, file->fd, IO_WRITE, all->list, all->count, failure);
}

int sector_io_run(const struct sector_file *file, enum io_direction direction,
                  const struct extent *extents, size_t count, struct io_failure *failure)
{
    assert(file->sector_size > 0 && file->sector_size <= SECTOR_IO_MAX_SECTOR_SIZE);
    if (count == 0)
        return 0;
    struct staging staging = {.sector_size = file->sector_size};
    find_sectors(&staging, extents, count);
    allocate_buffer(&staging);
    int result = direction == IO_WRITE ? write_staged(file, &staging, extents, count, failure)
                                       : read_staged(file, &staging, extents, count, failure);
    g_free(staging.all.list);
    g_free(staging.partial.list);
    g_aligned_free(staging.buffer);
    return result;
}
