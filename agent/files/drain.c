/* Moving an absorber's ranges to the lower file, while its size and times seem to stand still. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/private.h"
#include "common/log.h"
#include "common/util.h"

#define NS_PER_SECOND 1000000000

/* As much as goes down under one hold of the I/O lock. */
struct portion {
    struct range *ranges[ROUTES_MAX_RANGES];
    size_t count;
    uint64_t bytes;
    struct timespec mtime;
};

void absorber_touch(struct absorber *absorber)
{
    /* The clock that file systems use. It ticks slowly, yet each change must be seen as one. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    if (!later_time(now, absorber->ctime) && absorber->ctime.tv_sec - now.tv_sec <= 1) {
        long ns = absorber->ctime.tv_nsec + 1;
        now = (struct timespec){absorber->ctime.tv_sec + ns / NS_PER_SECOND, ns % NS_PER_SECOND};
    }
    absorber->mtime = absorber->ctime = now;
}

/* Called with the lock. A ctime that no drain caused is news, such as a new link. */
static int stat_lower(struct absorber *absorber, struct stat *status)
{
    if (fstat(*absorber->fd, status) < 0)
        return -errno;
    if (!absorber->draining && !same_time(status->st_ctim, absorber->drained_ctime) &&
        (!absorber->dirty || later_time(status->st_ctim, absorber->ctime)))
        absorber->ctime = status->st_ctim;
    return 0;
}

int absorber_stat(struct absorber *absorber, struct stat *status)
{
    LOCKED(&absorber->lock);
    int result = stat_lower(absorber, status);
    if (result < 0)
        return result;
    status->st_ctim = absorber->ctime;
    if (!absorber->dirty)
        return 0;

    status->st_mtim = absorber->mtime;
    status->st_size = MAX(status->st_size, (off_t)absorber->held_end);
    /* Archivers take too few blocks to mean holes, and none to mean that there is no data. */
    uint64_t ranges = absorber->held.count + absorber->draining;
    uint64_t most = MIN(round_up(status->st_size, RANGE_PAGE_SIZE),
                        status->st_blocks * S_BLKSIZE + ranges * RANGE_PAGE_SIZE);
    status->st_blocks = MAX(status->st_blocks, (blkcnt_t)(most / S_BLKSIZE));
    return 0;
}

static void note_error(struct absorber *absorber, int error)
{
    absorber->errors = (struct error_log){absorber->errors.count + 1, error};
    absorber->error_unreported = true;
}

/* Takes ranges from `*cursor` on, and moves that past them. False if the file is clean. */
static bool take_portion(struct absorber *absorber, uint64_t *cursor, struct portion *portion)
{
    LOCKED(&absorber->lock);
    if (!absorber->dirty)
        return false;
    struct stat status;
    stat_lower(absorber, &status);
    absorber->draining = true;

    portion->mtime = absorber->mtime;
    portion->count = portion->bytes = 0;
    while (portion->count < ROUTES_MAX_RANGES && portion->bytes < ROUTES_MAX_BYTES) {
        struct range *range = ranges_take(&absorber->held, *cursor);
        *cursor = range ? range_end(range) : UINT64_MAX;
        if (!range)
            break;
        portion->ranges[portion->count++] = range;
        portion->bytes += range->length;
    }
    return true;
}

/* Returns whether that left the file clean. */
static bool finish_portion(struct absorber *absorber, const struct portion *portion, int result)
{
    for (size_t i = 0; i < portion->count; i++)
        g_free(portion->ranges[i]);
    flusher_account(absorber->flusher, -(int64_t)portion->bytes, -(int64_t)portion->count);

    LOCKED(&absorber->lock);
    struct stat status = {0};
    if (fstat(*absorber->fd, &status) == 0) {
        absorber->drained_ctime = status.st_ctim;
        absorber->lower_size = status.st_size;
    }
    absorber->draining = false;
    if (result < 0) {
        if (!absorber->error_unreported)
            log_error("writes to inode %ju were lost: %s; its next fsync will fail",
                      (uintmax_t)status.st_ino, strerror(-result));
        note_error(absorber, result);
        flusher_note_error(absorber->flusher, result);
    }

    if (absorber->held.count > 0 || !same_time(absorber->mtime, portion->mtime))
        return false;
    absorber->held_end = 0;
    flusher_note_clean(absorber);
    return true;
}

/* Returns whether there is more to do. */
static bool drain_portion(struct absorber *absorber, uint64_t *cursor)
{
    struct portion portion;
    bool clean = false;
    pthread_rwlock_wrlock(&absorber->io);
    bool dirty = take_portion(absorber, cursor, &portion);
    if (dirty) {
        const struct routes *routes = &absorber->flusher->routes;
        int result =
            portion.count ? routes_write(routes, *absorber->fd, portion.ranges, portion.count) : 0;
        /* A patch leaves the lower mtime too old, and the other routes leave it too new. */
        futimens(*absorber->fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, portion.mtime});
        clean = finish_portion(absorber, &portion, result);
    }
    pthread_rwlock_unlock(&absorber->io);
    if (clean)
        absorber->flusher->config.unpin(absorber->owner);
    return dirty && !clean;
}

/* One ascending pass. It ends where the file did, so that a steady writer cannot prolong it. */
void absorber_drain(struct absorber *absorber)
{
    uint64_t started_us = now_us(), cursor = 0;
    pthread_mutex_lock(&absorber->lock);
    bool more = absorber->dirty;
    uint64_t end = absorber->held_end;
    pthread_mutex_unlock(&absorber->lock);

    while (more && (more = drain_portion(absorber, &cursor)) && cursor < end)
        continue;
    if (more)
        flusher_note_pass(absorber, started_us);
}

void absorber_drain_soon(struct absorber *absorber)
{
    LOCKED(&absorber->lock);
    if (absorber->dirty)
        flusher_note_closed(absorber);
}

uint64_t absorber_errors_seen(struct absorber *absorber)
{
    LOCKED(&absorber->lock);
    return absorber->errors.count - absorber->error_unreported;
}

int absorber_sync(struct absorber *absorber, bool data_only, uint64_t *errors_seen)
{
    absorber_drain(absorber);
    int result = flusher_sync_lower(absorber->flusher, *absorber->fd, data_only);

    /* All opens share one lower descriptor, which reports an error once. Each is to hear of it. */
    LOCKED(&absorber->lock);
    if (result < 0)
        note_error(absorber, result);
    if (*errors_seen == absorber->errors.count)
        return 0;
    *errors_seen = absorber->errors.count;
    absorber->error_unreported = false;
    return absorber->errors.last;
}
