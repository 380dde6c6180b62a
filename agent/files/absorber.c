#include "agent/files/absorber.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "agent/files/private.h"
#include "common/util.h"

/* Every file system takes files of this size. Beyond it, the lower one is asked. */
#define SAFE_FILE_SIZE (2047 * MIB)

/* A run of whole pages this long is a stream, and is written back in steps of this much. */
#define STREAM_STEP (4 * MIB)

/* A write, or a part of one. */
struct piece {
    const uint8_t *data;
    uint64_t start, end;
};

struct absorber *absorber_new(struct flusher *flusher, void *owner, const int *fd)
{
    struct absorber *absorber = g_new0(struct absorber, 1);
    absorber->flusher = flusher;
    absorber->owner = owner;
    absorber->fd = fd;
    pthread_mutex_init(&absorber->flags_lock, NULL);
    pthread_mutex_init(&absorber->lock, NULL);

    /* By default, a steady stream of readers would keep a drain waiting for ever. */
    pthread_rwlockattr_t kind;
    pthread_rwlockattr_init(&kind);
    pthread_rwlockattr_setkind_np(&kind, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&absorber->io, &kind);
    return absorber;
}

void absorber_free(struct absorber *absorber)
{
    if (!absorber)
        return;
    pthread_rwlock_destroy(&absorber->io);
    pthread_mutex_destroy(&absorber->flags_lock);
    pthread_mutex_destroy(&absorber->lock);
    g_free(absorber);
}

/* Called with the lock. A file that refuses writes, or times, must say so to the writer. */
static void examine_lower(struct absorber *absorber)
{
    if (!absorber->holding)
        return;
    struct statx status;
    if (statx(*absorber->fd, "", AT_EMPTY_PATH, STATX_SIZE, &status) < 0 ||
        status.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND))
        absorber->holding = false;
    else
        absorber->lower_size = status.stx_size;
}

/* Called without the lock, since XFS answers only when it has finished allocating. */
static void examine_flags(struct absorber *absorber)
{
    LOCKED(&absorber->flags_lock);
    absorber->synchronous = lower_may_be_synchronous(*absorber->fd);
}

void absorber_set_holding(struct absorber *absorber, bool holding)
{
    if (holding) {
        /* The kernel reads ahead above us. Doing so below too would fetch what is held. */
        posix_fadvise(*absorber->fd, 0, 0, POSIX_FADV_RANDOM);
        examine_flags(absorber);
    }
    LOCKED(&absorber->lock);
    absorber->holding = holding;
    examine_lower(absorber);
}

static struct piece part_of(struct piece piece, uint64_t start, uint64_t end)
{
    return (struct piece){piece.data + (start - piece.start), start, end};
}

static struct piece whole_pages_of(struct piece piece)
{
    uint64_t start = MIN(round_up(piece.start, RANGE_PAGE_SIZE), piece.end);
    return part_of(piece, start, MAX(start, round_down(piece.end, RANGE_PAGE_SIZE)));
}

static uint64_t ranges_after(const struct absorber *absorber, struct piece piece)
{
    return absorber->flusher->held_ranges + (piece.end - piece.start) / RANGE_PAGE_SIZE + 2;
}

/* Called with the lock. */
static bool hold(struct absorber *absorber, struct piece piece)
{
    size_t length = piece.end - piece.start;
    if (!flusher_admit(absorber, length))
        return false;
    struct range_store before = absorber->held;
    ranges_put(&absorber->held, piece.start, piece.data, length);
    flusher_account(absorber->flusher, (int64_t)(absorber->held.bytes - before.bytes),
                    (int64_t)(absorber->held.count - before.count));
    absorber->held_end = MAX(absorber->held_end, piece.end);
    absorber_touch(absorber);
    flusher_note_held(absorber);

    struct stats *stats = absorber->flusher->config.stats;
    stats_add(&stats->absorbed_writes, 1);
    stats_add(&stats->absorbed_bytes, length);
    return true;
}

/* Called with the lock, and with the I/O lock shared. */
static void drop_held(struct absorber *absorber, uint64_t start, uint64_t end)
{
    struct range_store before = absorber->held;
    ranges_erase(&absorber->held, start, end);
    flusher_account(absorber->flusher, (int64_t)(absorber->held.bytes - before.bytes),
                    (int64_t)(absorber->held.count - before.count));
}

/* If not, the lower file is given the write itself: to make it durable, or to refuse it. */
static bool lower_allows_delay(const struct absorber *absorber)
{
    const struct flusher *flusher = absorber->flusher;
    return absorber->holding && !absorber->synchronous && !flusher->space.forbids_delay &&
           stoppage_check(flusher->routes.lower_type, *absorber->fd) == 0;
}

bool absorber_try_hold(struct absorber *absorber, const void *data, size_t length, uint64_t offset)
{
    struct piece piece = {data, offset, offset + length}, pages = whole_pages_of(piece);
    if (length == 0 || pages.start < pages.end ||
        !space_is_ample(&absorber->flusher->space, ranges_after(absorber, piece), now_us()) ||
        !lower_allows_delay(absorber))
        return false;
    LOCKED(&absorber->lock);
    return absorber->holding && piece.end <= MAX(absorber->lower_size, SAFE_FILE_SIZE) &&
           hold(absorber, piece);
}

static ssize_t hold_when_there_is_room(struct absorber *absorber, struct piece piece)
{
    for (;;) {
        pthread_mutex_lock(&absorber->lock);
        bool held = hold(absorber, piece);
        pthread_mutex_unlock(&absorber->lock);
        if (held)
            return (ssize_t)(piece.end - piece.start);
        flusher_wait_for_room(absorber, piece.end - piece.start);
    }
}

/* Whether the lower file is all but certain to take the write later. */
static bool can_promise(struct absorber *absorber, struct piece piece)
{
    struct space *space = &absorber->flusher->space;
    uint64_t now = now_us(), device_offset;
    space_measure(space, now);
    if (!lower_allows_delay(absorber))
        return false;

    pthread_mutex_lock(&absorber->lock);
    bool extends = piece.end > absorber->lower_size;
    pthread_mutex_unlock(&absorber->lock);
    if (extends && piece.end > SAFE_FILE_SIZE &&
        lseek(*absorber->fd, (off_t)piece.end, SEEK_SET) < 0)
        return false;
    if (space_is_ample(space, ranges_after(absorber, piece), now))
        return true;
    struct extent_window window = {.fd = *absorber->fd, .limit = piece.end};
    return !extends && lower_find_plain(&window, piece.start, piece.end, &device_offset);
}

/* Called with the I/O lock shared. */
static ssize_t write_through(struct absorber *absorber, int fd, struct piece piece,
                             struct identity writer)
{
    int result = identity_assume(writer);
    if (result < 0)
        return result;
    ssize_t written = pwrite(fd, piece.data, piece.end - piece.start, (off_t)piece.start);
    if (written <= 0)
        return written < 0 ? -errno : 0;

    LOCKED(&absorber->lock);
    absorber->lower_size = MAX(absorber->lower_size, piece.start + written);
    if (absorber->dirty) {
        drop_held(absorber, piece.start, piece.start + written);
        absorber_touch(absorber);
    }
    return written;
}

/* Appends reach the lower file in order, so that a crash leaves no gap in them. */
static bool would_overtake_appends(struct absorber *absorber, uint64_t offset)
{
    LOCKED(&absorber->lock);
    return offset > absorber->lower_size && absorber->held_end > absorber->lower_size;
}

/* A stream is copied into two caches here. The network may as well work meanwhile. */
static void write_behind(struct absorber *absorber, struct piece pages)
{
    pthread_mutex_lock(&absorber->lock);
    uint64_t start = pages.start == absorber->stream_end ? absorber->stream_start : pages.start;
    bool due = pages.end - start >= STREAM_STEP;
    absorber->stream_start = due ? pages.end : start;
    absorber->stream_end = pages.end;
    pthread_mutex_unlock(&absorber->lock);
    if (due)
        sync_file_range(*absorber->fd, (off_t)start, (off_t)(pages.end - start),
                        SYNC_FILE_RANGE_WRITE);
}

/* Whole pages need no read, so they go straight down unless that would wait for a drain. */
static ssize_t write_pages(struct absorber *absorber, struct piece pages, struct identity writer)
{
    space_charge(&absorber->flusher->space, (pages.end - pages.start) / RANGE_PAGE_SIZE);
    if (would_overtake_appends(absorber, pages.start) ||
        pthread_rwlock_tryrdlock(&absorber->io) != 0)
        return hold_when_there_is_room(absorber, pages);
    ssize_t written = write_through(absorber, *absorber->fd, pages, writer);
    pthread_rwlock_unlock(&absorber->io);
    write_behind(absorber, pages);
    return written;
}

static ssize_t absorb(struct absorber *absorber, struct piece piece, struct identity writer)
{
    struct piece pages = whole_pages_of(piece);
    if (pages.start == pages.end)
        return hold_when_there_is_room(absorber, piece);

    if (piece.start < pages.start)
        hold_when_there_is_room(absorber, part_of(piece, piece.start, pages.start));
    ssize_t written = write_pages(absorber, pages, writer);
    if (written < 0 && piece.start == pages.start)
        return written;
    if (written < (ssize_t)(pages.end - pages.start))
        return (ssize_t)(pages.start - piece.start) + MAX(written, 0);
    if (pages.end < piece.end)
        hold_when_there_is_room(absorber, part_of(piece, pages.end, piece.end));
    return (ssize_t)(piece.end - piece.start);
}

ssize_t absorber_write(struct absorber *absorber, const void *data, size_t length, uint64_t offset,
                       struct identity writer, bool direct)
{
    struct piece piece = {data, offset, offset + length};
    flusher_wait_while_paused(absorber->flusher);
    if (length > 0 && !direct && can_promise(absorber, piece))
        return absorb(absorber, piece, writer);

    AUTO_CLOSE int direct_fd = direct ? lower_reopen(*absorber->fd, O_WRONLY | O_DIRECT) : -1;
    if (direct && direct_fd < 0)
        return direct_fd;
    flusher_make_way(absorber->flusher, length);
    absorber_begin(absorber);
    ssize_t written = write_through(absorber, direct ? direct_fd : *absorber->fd, piece, writer);
    pthread_rwlock_unlock(&absorber->io);
    return written;
}

/* Finds the next pages, from `*start` on, that held ranges do not wholly cover. */
static bool next_to_fetch(struct absorber *absorber, uint64_t *start, uint64_t *end, uint64_t limit)
{
    LOCKED(&absorber->lock);
    for (*end = *start; *end < limit;) {
        uint64_t page_end = MIN(round_down(*end, RANGE_PAGE_SIZE) + RANGE_PAGE_SIZE, limit);
        if (ranges_cover(&absorber->held, *end, page_end)) {
            if (*start < *end)
                break;
            *start = page_end;
        }
        *end = page_end;
    }
    return *start < *end;
}

/* Returns fewer bytes only at the end of the file: the kernel takes a short read to mean that. */
static ssize_t read_to_end(int fd, uint8_t *buffer, size_t length, uint64_t offset)
{
    size_t done = 0;
    for (ssize_t got = 1; got > 0 && done < length; done += got)
        if ((got = pread(fd, buffer + done, length - done, (off_t)(offset + done))) < 0)
            return -errno;
    return (ssize_t)done;
}

/* Called with the I/O lock shared. */
static ssize_t read_merged(struct absorber *absorber, uint8_t *buffer, uint64_t offset,
                           uint64_t limit)
{
    memset(buffer, 0, limit - offset);
    uint64_t reached = offset;
    for (uint64_t start = offset, end; next_to_fetch(absorber, &start, &end, limit); start = end) {
        ssize_t got = read_to_end(*absorber->fd, buffer + (start - offset), end - start, start);
        if (got < 0)
            return got;
        if (got > 0)
            reached = start + got;
    }

    LOCKED(&absorber->lock);
    ranges_apply(&absorber->held, offset, buffer, limit - offset);
    return (ssize_t)(MAX(reached, MIN(limit, absorber->held_end)) - offset);
}

static ssize_t read_direct(struct absorber *absorber, void *buffer, size_t length, uint64_t offset)
{
    AUTO_CLOSE int fd = lower_reopen(*absorber->fd, O_RDONLY | O_DIRECT);
    if (fd < 0)
        return fd;
    absorber_begin(absorber);
    ssize_t got = pread(fd, buffer, length, (off_t)offset);
    got = got < 0 ? -errno : got;
    pthread_rwlock_unlock(&absorber->io);
    return got;
}

ssize_t absorber_read(struct absorber *absorber, void *buffer, size_t length, uint64_t offset,
                      bool direct)
{
    if (direct)
        return read_direct(absorber, buffer, length, offset);
    pthread_rwlock_rdlock(&absorber->io);
    ssize_t got = absorber_is_busy(absorber)
                      ? read_merged(absorber, buffer, offset, offset + length)
                      : read_to_end(*absorber->fd, buffer, length, offset);
    pthread_rwlock_unlock(&absorber->io);
    return got;
}

int absorber_truncate(struct absorber *absorber, uint64_t size)
{
    /* The lower file would also seem to grow, and so keep the space set aside beyond its end. */
    if (would_overtake_appends(absorber, size))
        absorber_drain(absorber);
    pthread_rwlock_rdlock(&absorber->io);
    int result = ftruncate(*absorber->fd, (off_t)size) < 0 ? -errno : 0;
    if (result == 0) {
        LOCKED(&absorber->lock);
        absorber->lower_size = size;
        absorber->held_end = MIN(absorber->held_end, size);
        drop_held(absorber, size, UINT64_MAX);
        if (absorber->dirty)
            absorber_touch(absorber);
    }
    pthread_rwlock_unlock(&absorber->io);
    return result;
}

void absorber_begin(struct absorber *absorber)
{
    if (!absorber)
        return;
    absorber_drain(absorber);
    pthread_rwlock_rdlock(&absorber->io);
}

void absorber_end(struct absorber *absorber)
{
    if (!absorber)
        return;
    pthread_rwlock_unlock(&absorber->io);
    if (absorber->holding)
        examine_flags(absorber);
    LOCKED(&absorber->lock);
    examine_lower(absorber);
}

bool absorber_is_busy(struct absorber *absorber)
{
    LOCKED(&absorber->lock);
    return absorber->dirty || absorber->error_unreported;
}

uint64_t absorber_held_bytes(struct absorber *absorber)
{
    LOCKED(&absorber->lock);
    return absorber->held.bytes;
}
