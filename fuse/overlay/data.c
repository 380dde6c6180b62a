#include "fuse/overlay/data.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"
#include "fuse/overlay/attributes.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/collector.h"
#include "fuse/overlay/grants.h"
#include "fuse/overlay/learning.h"
#include "fuse/overlay/opens.h"
#include "fuse/overlay/refusals.h"
#include "fuse/overlay/workers.h"

/* The reply has 32 bits for the length. The caller asks again for the rest. */
#define MAX_COPY_BYTES (1024 * MIB)

static_assert(KERNEL_MAX_TRANSFER <= ABSORBER_MAX_WRITE, "a request must fit an absorber");

/*
 * The open that a cached request comes through has dropped any stale cache. Another drop would cost
 * the pages, and could let a read overtake a write. In passthrough, readahead() still gets here.
 */
static void note_cache_is_fresh(const struct open_file *file)
{
    if (!file->direct_io && file->node->mode != MODE_PASSTHROUGH)
        file->node->cache_is_stale = false;
}

static void on_read(fuse_req_t request, fuse_ino_t id, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    (void)id;
    struct open_file *file = open_file_of(request, info);
    learning_note_request(file->node);
    grants_note_read(request, file);
    note_cache_is_fresh(file);
    char *buffer = kernel_reply_space();
    /* Only the caller's own reads name a lock owner. Those that fill a mapping are never direct. */
    bool direct = info->flags & O_DIRECT && info->lock_owner;
    ssize_t got = size > KERNEL_MAX_TRANSFER
                      ? -EINVAL
                      : absorber_read(file->absorber, buffer, size, offset, direct);
    if (got < 0)
        reply_result(request, (int)got);
    else
        fuse_reply_buf(request, buffer, got);
}

/* With direct I/O, the kernel does none of what it does around a cached write. */
static int prepare_direct_write(fuse_req_t request, const struct open_file *file, off_t offset)
{
    struct stat status;
    /* F_SETFL can take O_APPEND away, as the kernel does not know that the file insists on it. */
    if (file->append_only && node_stat(file->node, &status) == 0 && offset < status.st_size)
        return -EPERM;
    return kernel_drops_set_id() ? attributes_drop_set_id(request, file->node) : 0;
}

static ssize_t write_and_wait(fuse_req_t request, const char *data, size_t size, off_t offset,
                              const struct fuse_file_info *info)
{
    struct open_file *file = open_file_of(request, info);
    bool direct = info->flags & O_DIRECT, uncached = direct || file->direct_io;
    int result = uncached ? prepare_direct_write(request, file, offset) : 0;
    if (result < 0)
        return result;

    /* The kernel's offset is the end that it last heard of, which an append outside has moved. */
    bool appends = info->flags & O_APPEND && file->node->mode != MODE_ABSORBING &&
                   may_change_outside(overlay_of(request), file->node);
    ssize_t written =
        appends ? absorber_append(file->absorber, data, size, caller_of(request))
                : absorber_write(file->absorber, data, size, offset, caller_of(request), direct);
    if (written > 0 && uncached && info->flags & O_DSYNC)
        result =
            absorber_sync(file->absorber, (info->flags & O_SYNC) != O_SYNC, &file->errors_seen);
    return result < 0 ? result : written;
}

static void note_lost_stores(struct overlay *overlay, struct open_file *file, int error)
{
    struct stat status;
    if (!atomic_exchange(&file->has_lost_stores, true) && node_stat(file->node, &status) == 0)
        log_error("stores to a mapping of inode %ju were lost: %s", (uintmax_t)status.st_ino,
                  strerror(-error));
    stats_add(&overlay->config.stats->drain_errors, 1);
    flusher_note_error(overlay->flusher, error);
}

/* The pages of a mapping. They come in nobody's name, and the kernel takes a part for the whole. */
static ssize_t write_back(struct overlay *overlay, struct open_file *file, const char *data,
                          size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = absorber_write(file->absorber, data + done, size - done, offset + done,
                                         file->opener, false);
        /* Writing the first part again does no harm. */
        if (written == -ABSORBER_NO_ROOM)
            return written;
        if (written <= 0) {
            int error = written < 0 ? (int)written : -EIO;
            note_lost_stores(overlay, file, error);
            return error;
        }
        done += written;
    }
    return (ssize_t)size;
}

/* Only direct writes name a lock owner. What is left of a short one goes through the cache. */
static bool came_through_cache(const struct open_file *file, const struct fuse_file_info *info)
{
    return !file->direct_io && !(info->flags & O_DIRECT && info->lock_owner);
}

static bool has_room(void *absorber)
{
    return absorber_has_room(absorber);
}

/* See inbox.h. The kernel has the file locked until the answer, so its end stays where it is. */
static void protect_old_end(struct open_file *file, const char *data, size_t size, off_t offset)
{
    struct stat status;
    if (absorber_stat(file->absorber, &status) == 0 && status.st_size < offset + (off_t)size)
        workers_protect_if_parked(data + MAX(status.st_size - offset, 0));
}

static void reply_wholly_written(fuse_req_t request, const struct open_file *file, size_t size)
{
    grants_note_write(overlay_of(request), file);
    fuse_reply_write(request, size);
}

static void on_write(fuse_req_t request, fuse_ino_t id, const char *data, size_t size, off_t offset,
                     struct fuse_file_info *info)
{
    (void)id;
    struct open_file *file = open_file_of(request, info);
    learning_note_request(file->node);
    if (!(info->flags & O_DIRECT) && !file->direct_io &&
        absorber_try_hold(file->absorber, data, size, offset)) {
        reply_wholly_written(request, file, size);
        return;
    }
    note_cache_is_fresh(file);
    if (!info->writepage && workers_would_park_as_pipe())
        protect_old_end(file, data, size, offset);
    if (!workers_begin_blocking(request))
        return;
    ssize_t written = info->writepage ? write_back(overlay_of(request), file, data, size, offset)
                                      : write_and_wait(request, data, size, offset, info);
    if (written == -ABSORBER_NO_ROOM)
        workers_park(request, (struct condition){has_room, file->absorber});
    else if (written == (ssize_t)size)
        reply_wholly_written(request, file, size);
    else if (size > 0 && !info->writepage && came_through_cache(file, info))
        refusals_reply(request, file, offset, size, written);
    else
        reply_written(request, written);
}

static void on_fsync(fuse_req_t request, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
    (void)id;
    /* The collector has what it came for, and must not take an error that is meant for a program.
     */
    if (collector_owns_thread(fuse_req_ctx(request)->pid)) {
        reply_result(request, 0);
        return;
    }
    struct open_file *file = open_file_of(request, info);
    uint64_t started_us = now_us();
    int result = absorber_sync(file->absorber, data_only, &file->errors_seen);
    /* Here, because the kernel lets no write to the file run beside its fsync. */
    if (absorber_take_lost_bytes(file->absorber))
        refusals_drop_cache(overlay_of(request), file->node);
    latency_record(&overlay_of(request)->config.stats->fsync_latency, now_us() - started_us);
    reply_result(request, result);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t id, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
    (void)id;
    const struct open_file *file = open_file_of(request, info);
    uint64_t new_bytes = mode & FALLOC_FL_PUNCH_HOLE ? 0 : length;
    KEEP_CLAIM(flusher_make_way(overlay_of(request)->flusher, new_bytes));
    absorber_begin(file->absorber);
    int result = identity_assume(caller_of(request));
    if (result == 0 && fallocate(file->node->fd, mode, offset, length) < 0)
        result = -errno;
    absorber_end(file->absorber);
    reply_result(request, result);
}

/* Always a valid answer, as a file system need not report holes. */
static off_t seek_without_holes(int fd, off_t offset, int whence)
{
    off_t end = lseek(fd, 0, SEEK_END);
    if (offset < 0 || offset >= end)
        return lseek(fd, offset, whence);
    return whence == SEEK_DATA ? offset : end;
}

/* Only SEEK_DATA and SEEK_HOLE come here. Nothing else depends on the descriptor's position. */
static void on_lseek(fuse_req_t request, fuse_ino_t id, off_t offset, int whence,
                     struct fuse_file_info *info)
{
    (void)id;
    const struct open_file *file = open_file_of(request, info);
    const struct overlay *overlay = overlay_of(request);
    bool holes_are_known = collector_collect_for(overlay->collector, overlay->workers, file->node);
    absorber_begin(file->absorber);
    off_t found = (holes_are_known ? lseek : seek_without_holes)(file->node->fd, offset, whence);
    int result = found < 0 ? -errno : 0;
    absorber_end(file->absorber);
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_lseek(request, found);
}

/* XFS shares the blocks, so the source too must have no patch on its way. */
static void on_copy_file_range(fuse_req_t request, fuse_ino_t from_id, off_t from_offset,
                               struct fuse_file_info *from_info, fuse_ino_t to_id, off_t to_offset,
                               struct fuse_file_info *to_info, size_t length, int flags)
{
    (void)from_id, (void)to_id;
    const struct open_file *from = open_file_of(request, from_info);
    const struct open_file *to = open_file_of(request, to_info);
    /* The lower kernel would judge by the shared descriptor, which may be older than chattr. */
    if (to->append_only) {
        reply_result(request, -EPERM);
        return;
    }
    bool ascending = (uintptr_t)from->absorber < (uintptr_t)to->absorber;
    struct absorber *first = ascending ? from->absorber : to->absorber;
    struct absorber *second = ascending ? to->absorber : from->absorber;
    if (second == first)
        second = NULL;

    /* Programs ask for far more than there is, to copy all of it. */
    struct stat source;
    length = MIN(length, MAX_COPY_BYTES);
    uint64_t new_bytes =
        node_stat(from->node, &source) == 0 ? MIN(length, (uint64_t)source.st_size) : length;
    KEEP_CLAIM(flusher_make_way(overlay_of(request)->flusher, new_bytes));
    absorber_begin(first);
    absorber_begin(second);
    ssize_t copied = identity_assume(caller_of(request));
    if (copied == 0 && (copied = copy_file_range(from->node->fd, &from_offset, to->node->fd,
                                                 &to_offset, length, flags)) < 0)
        copied = -errno;
    absorber_end(second);
    absorber_end(first);
    reply_written(request, copied);
}

void data_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->read = on_read;
    operations->write = on_write;
    operations->fsync = on_fsync;
    operations->fallocate = on_fallocate;
    operations->lseek = on_lseek;
    operations->copy_file_range = on_copy_file_range;
}
