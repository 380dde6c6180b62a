#include "agent/files/absorber.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "agent/files/held_file.h"
#include "agent/files/lower.h"
#include "agent/files/reads.h"
#include "agent/files/shared_sync.h"
#include "common/lock.h"
#include "common/log.h"
#include "common/util.h"

/* Every file system takes files of this size. Beyond it, the lower one is asked. */
#define SAFE_FILE_SIZE (2047 * MIB)

/* A run of whole pages this long is a stream, and is written back in steps of this much. */
#define STREAM_STEP (4 * MIB)

/*
 * The kernel caches what passes through us above the overlay too. Beyond this much, the copy below
 * is dropped. A smaller file keeps both, since its next open may well be in passthrough.
 */
#define DOUBLED_BYTES (16 * MIB)

struct absorber {
    struct flusher *flusher;
    struct backlog *backlog;
    const struct routes *routes;
    struct held_file *held;
    const int *fd;
    struct shared_sync syncs;

    /* Held while these two are set, so that the last look at the file is the one that counts. */
    pthread_mutex_t examine_lock;
    _Atomic bool holding, synchronous;

    /* Only hints, so callers may race. */
    _Atomic uint64_t stream_origin;            /* of the last run of whole pages */
    _Atomic uint64_t stream_start, stream_end; /* its part that is not yet written back */
    _Atomic uint64_t passed_bytes;             /* read or streamed since it began to hold */
    _Atomic bool was_resized; /* each time, the kernel empties its cache above us */
};

/* A write, or a part of one. */
struct span {
    const uint8_t *data;
    uint64_t start, end;
};

struct absorber *absorber_new(struct flusher *flusher, void *owner, const int *fd)
{
    struct absorber *absorber = g_new0(struct absorber, 1);
    absorber->flusher = flusher;
    absorber->backlog = flusher_backlog(flusher);
    absorber->routes = flusher_routes(flusher);
    absorber->held = held_file_new(absorber->backlog, absorber->routes, owner, fd);
    absorber->fd = fd;
    shared_sync_init(&absorber->syncs);
    pthread_mutex_init(&absorber->examine_lock, NULL);
    return absorber;
}

void absorber_free(struct absorber *absorber)
{
    if (!absorber)
        return;
    held_file_free(absorber->held);
    shared_sync_clear(&absorber->syncs);
    pthread_mutex_destroy(&absorber->examine_lock);
    g_free(absorber);
}

/* Called with `examine_lock`. A file that refuses writes, or times, must say so to the writer. */
static void hold_if_possible(struct absorber *absorber)
{
    absorber->synchronous = lower_may_be_synchronous(*absorber->fd);
    absorber->holding = held_file_examine(absorber->held);
}

void absorber_set_holding(struct absorber *absorber, bool holding)
{
    LOCKED(&absorber->examine_lock);
    if (!holding) {
        absorber->holding = false;
        absorber->passed_bytes = 0;
        return;
    }
    /* The kernel reads ahead above us. Doing so below too would fetch what is held. */
    posix_fadvise(*absorber->fd, 0, 0, POSIX_FADV_RANDOM);
    hold_if_possible(absorber);
}

static uint64_t length_of(struct span span)
{
    return span.end - span.start;
}

static struct span part_of(struct span span, uint64_t start, uint64_t end)
{
    assert(span.start <= start && start <= end && end <= span.end);
    return (struct span){span.data + (start - span.start), start, end};
}

static struct span whole_pages_of(struct span span)
{
    uint64_t start = MIN(round_up(span.start, RANGE_PAGE_SIZE), span.end);
    return part_of(span, start, MAX(start, round_down(span.end, RANGE_PAGE_SIZE)));
}

/* If not, the lower file is given the write itself: to make it durable, or to refuse it. */
static bool lower_allows_delay(const struct absorber *absorber, uint64_t now)
{
    const struct routes *routes = absorber->routes;
    return absorber->holding && !absorber->synchronous && !routes->space->forbids_delay &&
           !stoppage_is_likely(routes->stoppage, *absorber->fd, now);
}

static bool has_ample_space(const struct absorber *absorber, struct span span, uint64_t now)
{
    uint64_t ranges = backlog_ranges(absorber->backlog) + length_of(span) / RANGE_PAGE_SIZE + 2;
    return space_is_ample(absorber->routes->space, ranges, now);
}

static bool reserve(struct absorber *absorber, uint64_t length, bool may_patch)
{
    return backlog_reserve(absorber->backlog, held_file_entry(absorber->held), length, may_patch);
}

/* Called between a reserve and its release. */
static void hold(struct absorber *absorber, struct span span)
{
    if (length_of(span) == 0)
        return;
    held_file_put(absorber->held, span.data, length_of(span), span.start);
    stats_add(&absorber->routes->stats->absorbed_writes, 1);
    stats_add(&absorber->routes->stats->absorbed_bytes, length_of(span));
}

static bool hold_if_there_is_room(struct absorber *absorber, struct span span, uint64_t lower_size)
{
    bool has_partial_page = length_of(whole_pages_of(span)) < length_of(span);
    if (!reserve(absorber, length_of(span), has_partial_page && span.start < lower_size))
        return false;
    hold(absorber, span);
    backlog_release(absorber->backlog, length_of(span));
    return true;
}

bool absorber_try_hold(struct absorber *absorber, const void *data, size_t length, uint64_t offset)
{
    struct span span = {data, offset, offset + length};
    uint64_t now = now_us();
    if (length == 0 || length_of(whole_pages_of(span)) > 0 ||
        !has_ample_space(absorber, span, now) || !lower_allows_delay(absorber, now))
        return false;
    uint64_t lower_size = held_file_sizes(absorber->held).lower;
    if (span.end > MAX(lower_size, SAFE_FILE_SIZE) || !held_file_claim(absorber->held))
        return false;
    bool held = hold_if_there_is_room(absorber, span, lower_size);
    held_file_unclaim(absorber->held);
    return held;
}

/* A promise ends a write. What statfs had said for that write must not count as stale by then. */
#define OPENING_WRITE_US (20 * US_PER_MS)

const char *absorber_promise(struct absorber *absorber, uint64_t *writes)
{
    uint64_t now = now_us(), ranges = backlog_ranges(absorber->backlog) + BACKLOG_PROMISED_RANGES;
    if (!lower_allows_delay(absorber, now))
        return "the lower file must see each write at once";
    if (!space_is_ample(absorber->routes->space, ranges, now - OPENING_WRITE_US))
        return "space is short, or quotas are on";
    if (!held_file_claim(absorber->held))
        return "it is in use outside of the overlay";
    *writes = backlog_promise(absorber->backlog, held_file_entry(absorber->held));
    if (*writes > 0)
        return NULL;
    held_file_unclaim(absorber->held);
    return "memory is short, the target is behind or the mount is frozen";
}

void absorber_hold_promised(struct absorber *absorber, const void *data, size_t length,
                            uint64_t offset)
{
    hold(absorber, (struct span){data, offset, offset + length});
}

void absorber_end_promise(struct absorber *absorber)
{
    backlog_end_promise(absorber->backlog);
    held_file_unclaim(absorber->held);
}

void absorber_note_damaged_ring(struct absorber *absorber)
{
    held_file_fail_opens(absorber->held, -EIO);
}

uint64_t absorber_size(struct absorber *absorber)
{
    struct file_sizes sizes = held_file_sizes(absorber->held);
    return MAX(sizes.lower, sizes.held_end);
}

/* Whether the lower file is all but certain to take the write later. */
static bool can_promise(struct absorber *absorber, struct span span)
{
    uint64_t now = now_us(), device_offset;
    space_measure(absorber->routes->space, now);
    if (!lower_allows_delay(absorber, now))
        return false;

    bool extends = span.end > held_file_sizes(absorber->held).lower;
    if (extends && span.end > SAFE_FILE_SIZE && lseek(*absorber->fd, (off_t)span.end, SEEK_SET) < 0)
        return false;
    if (has_ample_space(absorber, span, now))
        return true;
    struct extent_window window = {.fd = *absorber->fd, .limit = span.end};
    return !extends && lower_find_plain(&window, span.start, span.end, &device_offset);
}

/* Called with the I/O lock shared. */
static ssize_t write_through(struct absorber *absorber, int fd, struct span span,
                             struct identity writer)
{
    log_debug("files: inode %ju writes %ju bytes at %ju straight down", lower_inode(fd),
              (uintmax_t)length_of(span), (uintmax_t)span.start);
    int result = identity_assume(writer);
    if (result < 0)
        return result;
    ssize_t written = pwrite(fd, span.data, length_of(span), (off_t)span.start);
    if (written <= 0)
        return written < 0 ? -errno : 0;
    held_file_note_written(absorber->held, span.start, span.start + written);
    return written;
}

/* Appends reach the lower file in order, so that a crash leaves no gap in them. */
static bool would_overtake_appends(struct file_sizes sizes, uint64_t offset)
{
    return offset > sizes.lower && sizes.held_end > sizes.lower;
}

/* Over a directory, a write to a page that is not cached below would cost a read. */
uint64_t absorber_bytes_only_above(const struct absorber *absorber)
{
    uint64_t passed = absorber->passed_bytes;
    bool drops = passed > DOUBLED_BYTES && absorber->routes->volume && !absorber->was_resized;
    return drops ? passed - DOUBLED_BYTES : 0;
}

void absorber_note_nothing_above(struct absorber *absorber)
{
    absorber->passed_bytes = 0;
}

/* Only clean pages go. The last one stays, because an append needs it. */
static void drop_lower_copy(struct absorber *absorber, uint64_t start, uint64_t end)
{
    end = MIN(end, round_down(held_file_sizes(absorber->held).lower, RANGE_PAGE_SIZE));
    if (start < end)
        posix_fadvise(*absorber->fd, (off_t)start, (off_t)(end - start), POSIX_FADV_DONTNEED);
}

/* A stream is copied into two caches here. The network may as well work meanwhile. */
static void write_behind(struct absorber *absorber, struct span pages)
{
    if (pages.start != absorber->stream_end)
        absorber->stream_origin = absorber->stream_start = pages.start;
    uint64_t start = absorber->stream_start;
    bool due = pages.end >= start + STREAM_STEP;
    absorber->stream_start = due ? pages.end : start;
    absorber->stream_end = pages.end;
    if (!due)
        return;
    sync_file_range(*absorber->fd, (off_t)start, (off_t)(pages.end - start), SYNC_FILE_RANGE_WRITE);
    absorber->passed_bytes += pages.end - start;
    /* From the origin each time, for what was still being written back the last time. */
    if (absorber_bytes_only_above(absorber) > 0)
        drop_lower_copy(absorber, absorber->stream_origin, start);
}

/* Called with the I/O lock shared. Writes the whole pages, and holds what is on either side. */
static ssize_t hold_ends(struct absorber *absorber, struct span span, struct span pages,
                         uint64_t lower_size, struct identity writer)
{
    uint64_t ends = length_of(span) - length_of(pages);
    if (!reserve(absorber, ends, span.start < lower_size))
        return -ABSORBER_NO_ROOM;
    struct span head = part_of(span, span.start, pages.start);
    hold(absorber, head);
    ssize_t written = write_through(absorber, *absorber->fd, pages, writer);
    bool complete = written == (ssize_t)length_of(pages);
    if (complete)
        hold(absorber, part_of(span, pages.end, span.end));
    backlog_release(absorber->backlog, ends);

    if (complete)
        return (ssize_t)length_of(span);
    return length_of(head) > 0 ? (ssize_t)length_of(head) + MAX(written, 0) : written;
}

static ssize_t absorb(struct absorber *absorber, struct span span, struct identity writer)
{
    struct span pages = whole_pages_of(span);
    struct file_sizes sizes = held_file_sizes(absorber->held);
    if (span.start < pages.start)
        sizes.held_end = MAX(sizes.held_end, pages.start); /* as it will be, with the first part */

    /* Whole pages need no read, so they go straight down unless that would wait for a drain. */
    ssize_t written = (ssize_t)length_of(span);
    if (length_of(pages) > 0 && !would_overtake_appends(sizes, pages.start) &&
        held_file_try_share_io(absorber->held)) {
        written = hold_ends(absorber, span, pages, sizes.lower, writer);
        held_file_end_io(absorber->held);
        if (written > 0)
            write_behind(absorber, pages);
    } else if (!hold_if_there_is_room(absorber, span, sizes.lower)) {
        written = -ABSORBER_NO_ROOM;
    }
    if (written > 0)
        space_charge(absorber->routes->space, length_of(pages) / RANGE_PAGE_SIZE);
    return written;
}

/* Drains first, or the open would wait for the recall of our own lease to be noticed. */
static int open_direct(struct absorber *absorber, int access)
{
    if (absorber->routes->needs_leases)
        absorber_drain(absorber);
    return lower_reopen(*absorber->fd, access | O_DIRECT);
}

static ssize_t write_at_once(struct absorber *absorber, struct span span, struct identity writer,
                             bool direct)
{
    AUTO_CLOSE int direct_fd = direct ? open_direct(absorber, O_WRONLY) : -1;
    if (direct && direct_fd < 0)
        return direct_fd;
    KEEP_CLAIM(flusher_make_way(absorber->flusher, length_of(span)));
    absorber_begin(absorber);
    ssize_t written = write_through(absorber, direct ? direct_fd : *absorber->fd, span, writer);
    held_file_end_io(absorber->held);
    return written;
}

ssize_t absorber_write(struct absorber *absorber, const void *data, size_t length, uint64_t offset,
                       struct identity writer, bool direct)
{
    assert(length <= ABSORBER_MAX_WRITE);
    struct span span = {data, offset, offset + length};
    if (length == 0 || direct || !can_promise(absorber, span) || !held_file_claim(absorber->held))
        return write_at_once(absorber, span, writer, direct);

    ssize_t written = absorb(absorber, span, writer);
    held_file_unclaim(absorber->held);
    if (written == -ABSORBER_NO_ROOM) {
        log_debug("files: inode %ju has no room for %zu bytes at %ju", lower_inode(*absorber->fd),
                  length, (uintmax_t)offset);
        backlog_note_wait(absorber->backlog, held_file_entry(absorber->held));
    }
    return written;
}

ssize_t absorber_append(struct absorber *absorber, const void *data, size_t length,
                        struct identity writer)
{
    KEEP_CLAIM(flusher_make_way(absorber->flusher, length));
    absorber_begin(absorber);
    struct iovec bytes = {(void *)data, length};
    ssize_t written = identity_assume(writer);
    if (written == 0 && (written = pwritev2(*absorber->fd, &bytes, 1, 0, RWF_APPEND)) < 0)
        written = -errno;
    absorber_end(absorber);
    return written;
}

bool absorber_has_room(struct absorber *absorber)
{
    return backlog_has_room(absorber->backlog, held_file_entry(absorber->held));
}

static ssize_t read_direct(struct absorber *absorber, void *buffer, size_t length, uint64_t offset)
{
    AUTO_CLOSE int fd = open_direct(absorber, O_RDONLY);
    if (fd < 0)
        return fd;
    absorber_begin(absorber);
    ssize_t got = pread(fd, buffer, length, (off_t)offset);
    got = got < 0 ? -errno : got;
    held_file_end_io(absorber->held);
    return got;
}

bool absorber_read_held(struct absorber *absorber, void *buffer, size_t length, uint64_t offset)
{
    return held_file_read_held(absorber->held, buffer, length, offset);
}

ssize_t absorber_read_uncached(struct absorber *absorber, void *buffer, size_t length,
                               uint64_t offset)
{
    held_file_share_io(absorber->held);
    ssize_t got = reads_merge(absorber->held, *absorber->fd, buffer, length, offset);
    held_file_end_io(absorber->held);
    return got;
}

ssize_t absorber_read(struct absorber *absorber, void *buffer, size_t length, uint64_t offset,
                      bool direct)
{
    if (direct)
        return read_direct(absorber, buffer, length, offset);
    ssize_t got = absorber_read_uncached(absorber, buffer, length, offset);
    if (got <= 0 || !absorber->holding)
        return got;
    absorber->passed_bytes += got;
    if (absorber_bytes_only_above(absorber) > 0) {
        drop_lower_copy(absorber, offset, offset + got);
        held_file_note_cached_above(absorber->held, got / RANGE_PAGE_SIZE);
    }
    return got;
}

/* The pages count as cached from the call on, so no later patch goes under them. */
void absorber_prefetch(struct absorber *absorber, uint64_t offset, uint64_t length)
{
    if (!held_file_try_share_io(absorber->held))
        return;
    posix_fadvise(*absorber->fd, (off_t)offset, (off_t)length, POSIX_FADV_WILLNEED);
    held_file_end_io(absorber->held);
}

int absorber_truncate(struct absorber *absorber, uint64_t size)
{
    if (size > 0)
        absorber->was_resized = true;
    /* The lower file would also seem to grow, and so keep the space set aside beyond its end. */
    if (would_overtake_appends(held_file_sizes(absorber->held), size))
        absorber_drain(absorber);
    held_file_share_io(absorber->held);
    int result = ftruncate(*absorber->fd, (off_t)size) < 0 ? -errno : 0;
    if (result == 0)
        held_file_note_truncated(absorber->held, size);
    held_file_end_io(absorber->held);
    return result;
}

int absorber_stat(struct absorber *absorber, struct stat *status)
{
    return held_file_stat(absorber->held, status);
}

void absorber_drain(struct absorber *absorber)
{
    held_file_drain(absorber->held, DRAIN_NOW);
}

void absorber_drain_soon(struct absorber *absorber)
{
    held_file_drain_soon(absorber->held);
}

void absorber_begin(struct absorber *absorber)
{
    if (!absorber)
        return;
    absorber_drain(absorber);
    held_file_share_io(absorber->held);
}

void absorber_end(struct absorber *absorber)
{
    if (!absorber)
        return;
    held_file_end_io(absorber->held);
    LOCKED(&absorber->examine_lock);
    if (absorber->holding)
        hold_if_possible(absorber);
}

uint64_t absorber_errors_seen(struct absorber *absorber)
{
    return held_file_errors_seen(absorber->held);
}

/*
 * All opens share one lower descriptor, which reports an error once. Each is to hear of it, so it
 * is noted before the next sync can begin.
 */
static int sync_file(void *context, bool data_only)
{
    struct absorber *absorber = context;
    int result = flusher_sync_file(absorber->flusher, absorber->held, *absorber->fd, data_only);
    if (result < 0)
        held_file_note_error(absorber->held, result);
    return result;
}

static int sync_with_others(struct absorber *absorber, bool data_only)
{
    bool was_shared;
    int result = shared_sync_run(&absorber->syncs, data_only, sync_file, absorber, &was_shared);
    stats_add(&absorber->routes->stats->shared_syncs, was_shared);
    return result;
}

bool absorber_try_sync(struct absorber *absorber, bool data_only, const uint64_t *errors_seen)
{
    return sync_with_others(absorber, data_only) == 0 &&
           held_file_has_no_news(absorber->held, errors_seen);
}

int absorber_sync(struct absorber *absorber, bool data_only, uint64_t *errors_seen)
{
    int result = sync_with_others(absorber, data_only);
    result = held_file_end_sync(absorber->held, errors_seen) ?: result;
    log_debug("files: inode %ju is synced, with result %d", lower_inode(*absorber->fd), result);
    return result;
}

bool absorber_take_lost_bytes(struct absorber *absorber)
{
    if (!held_file_take_lost_bytes(absorber->held))
        return false;
    /* A page that was read while its patch was in the volume's queue has the patch in it. */
    posix_fadvise(*absorber->fd, 0, 0, POSIX_FADV_DONTNEED);
    return true;
}

bool absorber_is_busy(struct absorber *absorber)
{
    return held_file_is_busy(absorber->held);
}

uint64_t absorber_held_bytes(struct absorber *absorber)
{
    return held_file_bytes(absorber->held);
}

uint64_t absorber_waits_avoided(struct absorber *absorber)
{
    return held_file_waits_avoided(absorber->held);
}

struct file_past absorber_past(struct absorber *absorber)
{
    return held_file_past(absorber->held);
}

void absorber_set_past(struct absorber *absorber, const struct file_past *past)
{
    held_file_set_past(absorber->held, past);
}
