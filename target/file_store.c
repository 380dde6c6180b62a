/* A regular file, through the page cache that it shares with the iSCSI target. */
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/magic.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/util.h"
#include "target/store_kinds.h"

#define PAGE 4096
#define MAX_RUN 256

struct file_store {
    struct fd_store base;
    bool in_memory;
};

/* Starts all the reads that the extents will need, which would otherwise wait one by one. */
static void prefetch(const struct file_store *file, const struct extent *extents, size_t count,
                     bool writing)
{
    if (file->in_memory || count < 2)
        return;
    for (const struct extent *extent = extents; extent < extents + count; extent++)
        if (!writing || extent->offset % PAGE != 0 || extent->length % PAGE != 0)
            posix_fadvise(file->base.fd, (off_t)extent->offset, extent->length,
                          POSIX_FADV_WILLNEED);
}

static int transfer_run(int fd, const struct extent *run, size_t count, bool writing)
{
    struct iovec vectors[MAX_RUN];
    ssize_t total = 0;
    for (size_t i = 0; i < count; i++) {
        vectors[i] = (struct iovec){run[i].data, run[i].length};
        total += run[i].length;
    }
    ssize_t done = (writing ? pwritev : preadv)(fd, vectors, (int)count, (off_t)run->offset);
    if (done == total)
        return 0;
    if (done < 0 && errno != EINTR)
        return -errno;

    for (size_t i = 0; i < count; i++) {
        int result = writing ? pwrite_all(fd, run[i].data, run[i].length, run[i].offset)
                             : pread_all(fd, run[i].data, run[i].length, run[i].offset);
        if (result < 0)
            return result;
    }
    return 0;
}

static int transfer(struct store *store, const struct extent *extents, size_t count, bool writing)
{
    const struct file_store *file = (struct file_store *)store;
    prefetch(file, extents, count, writing);
    for (size_t first = 0, end; first < count; first = end) {
        for (end = first + 1; end < count && end - first < MAX_RUN; end++)
            if (extents[end].offset != extents[end - 1].offset + extents[end - 1].length)
                break;
        int result = transfer_run(file->base.fd, extents + first, end - first, writing);
        if (result < 0)
            return result;
    }
    return 0;
}

static int file_read(struct store *store, const struct extent *extents, size_t count)
{
    return transfer(store, extents, count, false);
}

static int file_write(struct store *store, const struct extent *extents, size_t count)
{
    return transfer(store, extents, count, true);
}

static void file_close(struct store *store)
{
    close(((struct fd_store *)store)->fd);
    g_free(store);
}

struct store *file_store_new(int fd)
{
    struct statfs file_system;
    struct file_store *file = g_new(struct file_store, 1);
    *file = (struct file_store){
        .base = {{file_read, file_write, fd_store_sync, fd_store_size, file_close}, fd},
        .in_memory = fstatfs(fd, &file_system) == 0 && file_system.f_type == TMPFS_MAGIC,
    };
    return &file->base.store;
}
