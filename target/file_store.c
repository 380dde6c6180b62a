#include "target/file_store.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/magic.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/util.h"
#include "target/fd_store.h"
#include "target/prefetch.h"

/* A run is extents that follow on from each other. This many make at most 1 MiB. */
#define MAX_RUN 256

/* A run that takes this long has waited for a disk. Once is usual, while the advice takes effect.
 */
#define STALL_US US_PER_MS
#define STALLS_BEFORE_THREADS 2

struct file_store {
    struct fd_store base;
    bool in_memory;
};

static size_t run_length(const struct extent *extents, size_t count)
{
    size_t length = 1;
    while (length < MIN(count, MAX_RUN) &&
           extents[length].offset == extent_end(&extents[length - 1]))
        length++;
    return length;
}

/* Also finishes what one call left undone, or finds the extent that is to blame. */
static int transfer_each(struct file_store *file, enum io_direction direction,
                         const struct extent *run, size_t count)
{
    for (const struct extent *extent = run; extent < run + count; extent++) {
        int result = direction == IO_WRITE
                         ? pwrite_all(file->base.fd, extent->data, extent->length, extent->offset)
                         : pread_all(file->base.fd, extent->data, extent->length, extent->offset);
        if (result < 0) {
            struct io_failure failure = {direction, extent->offset, extent->length};
            fd_store_log_failure(&file->base, &failure, result);
            return result;
        }
        heartbeat_note_progress(file->base.heartbeat);
    }
    return 0;
}

static int transfer_run(struct file_store *file, enum io_direction direction,
                        const struct extent *run, size_t count)
{
    struct iovec vectors[MAX_RUN];
    ssize_t total = 0;
    for (size_t i = 0; i < count; i++) {
        vectors[i] = (struct iovec){run[i].data, run[i].length};
        total += run[i].length;
    }
    ssize_t done = (direction == IO_WRITE ? pwritev : preadv)(file->base.fd, vectors, (int)count,
                                                              (off_t)run->offset);
    int result = done < 0 ? -errno : 0;
    heartbeat_note_progress(file->base.heartbeat);
    if (done == total)
        return 0;
    if (result == 0 || result == -EINTR)
        return transfer_each(file, direction, run, count);
    /* Not a byte was moved, so the fault is where the run starts. */
    fd_store_log_failure(&file->base, &(struct io_failure){direction, run->offset, total}, result);
    return result;
}

/* One thread makes the transfers, in order, so that the later of two writes wins. */
static int transfer(struct store *store, enum io_direction direction, const struct extent *extents,
                    size_t count)
{
    struct file_store *file = (struct file_store *)store;
    struct prefetch rest = {file->base.fd, direction, extents, count, file->base.heartbeat};
    if (count > 1 && !file->in_memory)
        prefetch_by_advice(&rest);

    unsigned stalls = 0;
    for (uint64_t start_us = now_us(), end_us; rest.count > 0; start_us = end_us) {
        size_t length = run_length(rest.extents, rest.count);
        /* A vector of one costs the kernel more than a plain call. */
        int result =
            (length == 1 ? transfer_each : transfer_run)(file, direction, rest.extents, length);
        if (result < 0)
            return result;
        rest.extents += length;
        rest.count -= length;

        end_us = now_us();
        if (end_us - start_us >= STALL_US && ++stalls == STALLS_BEFORE_THREADS && !file->in_memory)
            prefetch_by_threads(&rest);
    }
    return 0;
}

static int file_read(struct store *store, const struct extent *extents, size_t count)
{
    return transfer(store, IO_READ, extents, count);
}

static int file_write(struct store *store, const struct extent *extents, size_t count)
{
    return transfer(store, IO_WRITE, extents, count);
}

static void file_close(struct store *store)
{
    close(((struct fd_store *)store)->fd);
    g_free(store);
}

struct store *file_store_new(int fd, struct heartbeat *heartbeat)
{
    /*
     * Read-ahead could put a bad block into one folio with its neighbours, which would then be
     * unreadable too. This binds only our own descriptor, not the iSCSI target's.
     */
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);

    struct statfs file_system;
    struct file_store *file = g_new(struct file_store, 1);
    *file = (struct file_store){
        .base.store = {file_read, file_write, fd_store_sync, fd_store_size, file_close},
        .base.fd = fd,
        .base.heartbeat = heartbeat,
        .in_memory = fstatfs(fd, &file_system) == 0 && file_system.f_type == TMPFS_MAGIC,
    };
    return &file->base.store;
}
