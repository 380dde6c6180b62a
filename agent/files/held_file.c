#include "agent/files/held_file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/lease.h"
#include "agent/files/times.h"
#include "common/lock.h"
#include "common/log.h"

enum file_state {
    FILE_CLEAN,
    FILE_DIRTY,    /* ranges or the mtime have yet to reach the lower file; the owner is pinned */
    FILE_DRAINING, /* dirty, and the lower file's times are those of the drain */
};

struct held_file {
    struct backlog *backlog;
    const struct routes *routes;
    const int *fd;
    struct backlog_entry entry;
    pthread_rwlock_t io;

    pthread_mutex_t lock; /* guards the rest */
    enum file_state state;
    struct range_store ranges;
    struct load leaving; /* the portion that is on its way down, which still takes memory */
    uint64_t overwrites; /* an estimate of how many of both overwrite a part of a page */
    bool is_paced;       /* unless the last overwrites to go down made no small patch */
    uint64_t waits_avoided, pages_cached_above;
    struct file_sizes sizes;
    struct file_times times;
    struct file_errors errors;
    struct lease lease; /* if the routes need one: taken unless the file is clean */
};

/* As much as goes down under one hold of the I/O lock. */
struct portion {
    struct range *ranges[ROUTES_MAX_RANGES];
    size_t count;
    struct timespec mtime;
};

struct held_file *held_file_new(struct backlog *backlog, const struct routes *routes, void *owner,
                                const int *fd)
{
    struct held_file *file = g_new0(struct held_file, 1);
    file->backlog = backlog;
    file->routes = routes;
    file->fd = fd;
    file->is_paced = true;
    file->entry = (struct backlog_entry){.file = file, .owner = owner};
    pthread_mutex_init(&file->lock, NULL);

    /* By default, a steady stream of readers would keep a drain waiting for ever. */
    pthread_rwlockattr_t kind;
    pthread_rwlockattr_init(&kind);
    pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&file->io, &kind);
    return file;
}

void held_file_free(struct held_file *file)
{
    assert(file->state == FILE_CLEAN && file->ranges.count == 0);
    pthread_rwlock_destroy(&file->io);
    pthread_mutex_destroy(&file->lock);
    g_free(file);
}

const struct backlog_entry *held_file_entry(const struct held_file *file)
{
    return &file->entry;
}

void held_file_share_io(struct held_file *file)
{
    pthread_rwlock_rdlock(&file->io);
}

bool held_file_try_share_io(struct held_file *file)
{
    return pthread_rwlock_tryrdlock(&file->io) == 0;
}

void held_file_end_io(struct held_file *file)
{
    pthread_rwlock_unlock(&file->io);
}

struct file_sizes held_file_sizes(struct held_file *file)
{
    LOCKED(&file->lock);
    return file->sizes;
}

bool held_file_examine(struct held_file *file)
{
    LOCKED(&file->lock);
    struct statx status;
    if (statx(*file->fd, "", AT_EMPTY_PATH, STATX_SIZE, &status) < 0)
        return false;
    file->sizes.lower = status.stx_size;
    return !(status.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND));
}

/* Called with the lock. */
static void report_load(struct held_file *file)
{
    assert(file->state != FILE_CLEAN);
    struct load load = {
        .bytes = file->ranges.bytes + file->leaving.bytes,
        .ranges = file->ranges.count + file->leaving.ranges,
    };
    file->overwrites = MIN(file->overwrites, load.ranges);
    load.patches = file->is_paced ? file->overwrites : 0;
    load.unpaced = file->overwrites - load.patches;
    backlog_update(file->backlog, &file->entry, load);
}

/* Called with the lock, after a write or a truncation has changed the ranges. */
static void note_change(struct held_file *file)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now); /* the one that file systems use */
    times_touch(&file->times, now);
    report_load(file);
}

/* Called with the lock. */
static bool covers_page(const struct held_file *file, uint64_t offset)
{
    uint64_t page = round_down(offset, RANGE_PAGE_SIZE);
    return ranges_cover(&file->ranges, page, page + RANGE_PAGE_SIZE);
}

bool held_file_claim(struct held_file *file)
{
    if (!file->routes->needs_leases)
        return true;
    LOCKED(&file->lock);
    return lease_claim(&file->lease, *file->fd);
}

/* Called with the lock. */
static void settle_lease(struct held_file *file)
{
    if (file->state == FILE_CLEAN)
        lease_release(&file->lease, *file->fd);
    else if (lease_is_recalled(&file->lease, *file->fd))
        backlog_note_closed(file->backlog, &file->entry);
}

void held_file_unclaim(struct held_file *file)
{
    if (!file->routes->needs_leases)
        return;
    LOCKED(&file->lock);
    lease_unclaim(&file->lease);
    settle_lease(file);
}

void held_file_heed_recall(struct held_file *file)
{
    LOCKED(&file->lock);
    settle_lease(file);
}

void held_file_put(struct held_file *file, const void *data, size_t length, uint64_t offset)
{
    assert(length > 0);
    log_debug("files: inode %ju holds %zu bytes at %ju", lower_inode(*file->fd), length,
              (uintmax_t)offset);
    LOCKED(&file->lock);
    /* Whole pages need no read, so the patch rate says nothing about them. */
    uint64_t first_whole = round_up(offset, RANGE_PAGE_SIZE);
    uint64_t whole_pages = (MAX(offset + length, first_whole) - first_whole) / RANGE_PAGE_SIZE;
    uint64_t uncounted = file->ranges.count + whole_pages, bytes_before = file->ranges.bytes;
    ranges_put(&file->ranges, offset, data, length);
    if (offset < file->sizes.lower && file->ranges.count > uncounted)
        file->overwrites += file->ranges.count - uncounted;
    else if (offset < file->sizes.lower && whole_pages == 0 && file->overwrites > 0 &&
             file->ranges.bytes > bytes_before && covers_page(file, offset))
        file->overwrites--; /* this write has made its page whole */
    file->sizes.held_end = MAX(file->sizes.held_end, offset + length);
    if (file->state == FILE_CLEAN)
        file->state = FILE_DIRTY;
    note_change(file);
}

void held_file_note_written(struct held_file *file, uint64_t start, uint64_t end)
{
    LOCKED(&file->lock);
    assert(file->state != FILE_DRAINING);
    file->sizes.lower = MAX(file->sizes.lower, end);
    if (file->state == FILE_CLEAN)
        return;
    ranges_erase(&file->ranges, start, end);
    note_change(file);
}

void held_file_note_cached_above(struct held_file *file, uint64_t pages)
{
    LOCKED(&file->lock);
    file->pages_cached_above += pages;
}

void held_file_note_truncated(struct held_file *file, uint64_t size)
{
    LOCKED(&file->lock);
    assert(file->state != FILE_DRAINING);
    file->sizes = (struct file_sizes){size, MIN(file->sizes.held_end, size)};
    if (file->state == FILE_CLEAN)
        return;
    ranges_erase(&file->ranges, size, UINT64_MAX);
    note_change(file);
}

bool held_file_next_gap(struct held_file *file, uint64_t *start, uint64_t *end, uint64_t limit)
{
    LOCKED(&file->lock);
    for (*end = *start; *end < limit;) {
        uint64_t page_end = MIN(round_down(*end, RANGE_PAGE_SIZE) + RANGE_PAGE_SIZE, limit);
        if (ranges_cover(&file->ranges, *end, page_end)) {
            if (*start < *end)
                break;
            *start = page_end;
        }
        *end = page_end;
    }
    return *start < *end;
}

uint64_t held_file_apply(struct held_file *file, void *buffer, size_t length, uint64_t offset)
{
    LOCKED(&file->lock);
    assert(file->state != FILE_DRAINING);
    ranges_apply(&file->ranges, offset, buffer, length);
    return file->sizes.held_end;
}

bool held_file_read_held(struct held_file *file, void *buffer, size_t length, uint64_t offset)
{
    LOCKED(&file->lock);
    bool is_held = ranges_cover(&file->ranges, offset, offset + length);
    if (is_held)
        ranges_apply(&file->ranges, offset, buffer, length);
    return is_held;
}

/* Called with the lock. */
static int stat_lower(struct held_file *file, struct stat *status)
{
    if (fstat(*file->fd, status) < 0)
        return -errno;
    if (file->state != FILE_DRAINING)
        times_observe(&file->times, status->st_ctim, file->state == FILE_DIRTY);
    return 0;
}

int held_file_stat(struct held_file *file, struct stat *status)
{
    LOCKED(&file->lock);
    int result = stat_lower(file, status);
    if (result < 0)
        return result;
    status->st_ctim = file->times.ctime;
    if (file->state == FILE_CLEAN)
        return 0;

    status->st_mtim = file->times.mtime;
    status->st_size = MAX(status->st_size, (off_t)file->sizes.held_end);
    /* Archivers take too few blocks to mean holes, and none to mean that there is no data. */
    uint64_t ranges = file->ranges.count + file->leaving.ranges;
    uint64_t most = MIN(round_up(status->st_size, RANGE_PAGE_SIZE),
                        status->st_blocks * S_BLKSIZE + ranges * RANGE_PAGE_SIZE);
    status->st_blocks = MAX(status->st_blocks, (blkcnt_t)(most / S_BLKSIZE));
    return 0;
}

/* Called with the lock. */
static void note_error(struct held_file *file, int error)
{
    file->errors.count++;
    file->errors.last = error;
    file->errors.unreported = true;
}

void held_file_note_error(struct held_file *file, int error)
{
    LOCKED(&file->lock);
    note_error(file, error);
}

void held_file_fail_opens(struct held_file *file, int error)
{
    LOCKED(&file->lock);
    file->errors.count++;
    file->errors.last = error;
}

/* Called with the lock. */
static void note_lost_bytes(struct held_file *file, int error)
{
    note_error(file, error);
    file->errors.may_be_visible = true;
}

/* Called with the lock, so that of two syncs neither finds the loss taken and not yet noted. */
static void note_lost_patches(struct held_file *file)
{
    struct losses *losses = file->routes->losses;
    if (losses_are_untaken(losses) && losses_take(losses, lower_file_id(*file->fd)))
        note_lost_bytes(file, -EIO);
}

/* Takes ranges from `*cursor` on, and moves that past them. False if the file is clean. */
static bool take_portion(struct held_file *file, uint64_t *cursor, size_t max_ranges,
                         struct portion *portion)
{
    LOCKED(&file->lock);
    if (file->state == FILE_CLEAN)
        return false;
    assert(file->state == FILE_DIRTY);
    struct stat status;
    stat_lower(file, &status); /* the last chance to tell news from the drain's own ctime */
    file->state = FILE_DRAINING;

    portion->mtime = file->times.mtime;
    portion->count = 0;
    while (portion->count < max_ranges && file->leaving.bytes < ROUTES_MAX_BYTES) {
        struct range *range = ranges_take(&file->ranges, *cursor);
        *cursor = range ? range_end(range) : UINT64_MAX;
        if (!range)
            break;
        portion->ranges[portion->count++] = range;
        file->leaving.bytes += range->length;
    }
    file->leaving.ranges = portion->count;
    return true;
}

/* All that is held counts at once, so a file of both kinds is paced before its patches wait. */
static void note_plan(void *context, struct plan_summary summary)
{
    struct held_file *file = context;
    LOCKED(&file->lock);
    uint64_t doubtful = MIN(summary.waits_avoided, file->pages_cached_above);
    file->pages_cached_above -= doubtful;
    file->waits_avoided += summary.waits_avoided - doubtful;
    stats_add(&file->routes->stats->waits_avoided, summary.waits_avoided - doubtful);
    /* Appends say nothing about the overwrites that may be held elsewhere in the file. */
    if (!summary.has_overwrites)
        return;
    file->is_paced = summary.has_small_patches;
    report_load(file);
}

/* Returns whether that left the file clean. */
static bool finish_portion(struct held_file *file, const struct portion *portion, int result)
{
    for (size_t i = 0; i < portion->count; i++)
        g_free(portion->ranges[i]);

    LOCKED(&file->lock);
    assert(file->state == FILE_DRAINING);
    struct stat status = {0};
    if (fstat(*file->fd, &status) == 0) {
        file->times.drained_ctime = status.st_ctim;
        file->sizes.lower = status.st_size;
    }
    if (result < 0) {
        if (!file->errors.unreported)
            log_error("writes to inode %ju were lost: %s; its next fsync will fail",
                      (uintmax_t)status.st_ino, strerror(-result));
        note_lost_bytes(file, result);
        losses_note_error(file->routes->losses, result);
    }
    file->state = FILE_DIRTY;
    file->leaving = (struct load){0};
    report_load(file);

    if (file->ranges.count > 0 || !times_are_equal(file->times.mtime, portion->mtime))
        return false;
    file->state = FILE_CLEAN;
    file->sizes.held_end = 0;
    settle_lease(file);
    backlog_note_clean(file->backlog, &file->entry);
    log_debug("files: inode %ju is clean", (uintmax_t)status.st_ino);
    return true;
}

/* Returns whether there is more to do. */
static bool drain_portion(struct held_file *file, uint64_t *cursor, enum urgency urgency)
{
    /* Before the I/O lock, since it may wait for other files' syncs. */
    uint64_t max_ranges = backlog_begin_portion(file->backlog, &file->entry, urgency);
    pthread_rwlock_wrlock(&file->io);
    struct portion portion;
    bool dirty = take_portion(file, cursor, MIN(max_ranges, ROUTES_MAX_RANGES), &portion);
    bool clean = false;
    if (dirty) {
        int result =
            routes_write(file->routes, *file->fd, portion.ranges, portion.count, note_plan, file);
        /* A patch leaves the lower mtime too old, and the other routes leave it too new. */
        futimens(*file->fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, portion.mtime});
        clean = finish_portion(file, &portion, result);
    }
    pthread_rwlock_unlock(&file->io);
    backlog_end_portion(file->backlog);
    if (clean)
        backlog_unpin(file->backlog, &file->entry);
    return dirty && !clean;
}

void held_file_drain(struct held_file *file, enum urgency urgency)
{
    uint64_t started_us = now_us(), cursor = 0;
    pthread_mutex_lock(&file->lock);
    bool more = file->state != FILE_CLEAN;
    uint64_t end = file->sizes.held_end;
    pthread_mutex_unlock(&file->lock);

    while (more && (more = drain_portion(file, &cursor, urgency)) && cursor < end)
        continue;
    if (more)
        backlog_note_pass(file->backlog, &file->entry, started_us);
}

void held_file_drain_soon(struct held_file *file)
{
    LOCKED(&file->lock);
    if (file->state != FILE_CLEAN)
        backlog_note_closed(file->backlog, &file->entry);
}

uint64_t held_file_errors_seen(struct held_file *file)
{
    LOCKED(&file->lock);
    return file->errors.count - file->errors.unreported;
}

int held_file_end_sync(struct held_file *file, uint64_t *errors_seen)
{
    LOCKED(&file->lock);
    note_lost_patches(file);
    if (*errors_seen == file->errors.count)
        return 0;
    *errors_seen = file->errors.count;
    file->errors.unreported = false;
    return file->errors.last;
}

bool held_file_has_no_news(struct held_file *file, const uint64_t *errors_seen)
{
    LOCKED(&file->lock);
    note_lost_patches(file);
    return file->errors.count == *errors_seen && !file->errors.may_be_visible;
}

bool held_file_take_lost_bytes(struct held_file *file)
{
    LOCKED(&file->lock);
    note_lost_patches(file);
    bool may_be_visible = file->errors.may_be_visible;
    file->errors.may_be_visible = false;
    return may_be_visible;
}

bool held_file_is_busy(struct held_file *file)
{
    LOCKED(&file->lock);
    return file->state != FILE_CLEAN || file->errors.unreported;
}

uint64_t held_file_bytes(struct held_file *file)
{
    LOCKED(&file->lock);
    return file->ranges.bytes;
}

uint64_t held_file_waits_avoided(struct held_file *file)
{
    LOCKED(&file->lock);
    return file->waits_avoided;
}

struct file_past held_file_past(struct held_file *file)
{
    LOCKED(&file->lock);
    assert(file->state == FILE_CLEAN);
    return (struct file_past){file->errors, file->times};
}

void held_file_set_past(struct held_file *file, const struct file_past *past)
{
    LOCKED(&file->lock);
    file->errors = past->errors;
    file->times = past->times;
}
