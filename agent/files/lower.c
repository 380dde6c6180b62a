#include "agent/files/lower.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/fs.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"

#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif

/* Bounds the work of one question about residency. */
#define RESIDENCY_STEP (64 * MIB)

struct fd_path lower_path(int fd)
{
    struct fd_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

int lower_reopen(int fd, int flags)
{
    struct fd_path path = lower_path(fd);
    int reopened = open(path.text, flags | O_CLOEXEC);
    return reopened < 0 ? -errno : reopened;
}

uintmax_t lower_inode(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

struct file_id lower_file_id(int fd)
{
    /* The command's number says long, but ext4 and XFS store an int. */
    uint32_t generation[2] = {0};
    ioctl(fd, FS_IOC_GETVERSION, generation);
    return (struct file_id){lower_inode(fd), generation[0]};
}

bool lower_is_only_user(int fd)
{
    /* An open during the lease signals us, and the default, SIGIO, would kill the process. */
    if (fcntl(fd, F_SETSIG, SIGURG) < 0 || fcntl(fd, F_SETLEASE, F_WRLCK) < 0)
        return false;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return true;
}

bool lower_may_be_synchronous(int fd)
{
    int flags = 0;
    return ioctl(fd, FS_IOC_GETFLAGS, &flags) < 0 || flags & FS_SYNC_FL;
}

static int64_t count_with_cachestat(int fd, uint64_t offset, uint64_t length)
{
    uint64_t range[2] = {offset, length};
    uint64_t counts[5] = {0}; /* cached, dirty, under writeback, evicted, recently evicted */
    return syscall(SYS_cachestat, fd, range, counts, 0) < 0 ? -errno : (int64_t)counts[0];
}

static int64_t count_with_mincore(int fd, uint64_t offset, uint64_t length)
{
    uint64_t page_size = getpagesize(), start = round_down(offset, page_size);
    size_t size = round_up(offset + length, page_size) - start;
    if (size > 2 * RESIDENCY_STEP)
        return -E2BIG;

    /* Mapping a file counts as reading it. */
    AUTO_CLOSE int quiet_fd = lower_reopen(fd, O_RDONLY | O_NOATIME);
    void *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, quiet_fd, (off_t)start);
    if (mapping == MAP_FAILED)
        return -errno;
    g_autofree unsigned char *present = g_malloc0(size / page_size);
    int64_t count = mincore(mapping, size, present) < 0 ? -errno : 0;
    for (size_t i = 0; count >= 0 && i < size / page_size; i++)
        count += present[i] & 1;
    munmap(mapping, size);
    return count;
}

bool lower_residency_is_exact(void)
{
    static _Atomic int answer;
    if (answer == 0)
        answer = count_with_cachestat(-1, 0, 1) == -EBADF ? 1 : -1;
    return answer > 0;
}

int64_t lower_cached_pages(int fd, uint64_t offset, uint64_t length)
{
    return lower_residency_is_exact() ? count_with_cachestat(fd, offset, length)
                                      : count_with_mincore(fd, offset, length);
}

bool lower_is_cached(int fd, uint64_t offset, uint64_t length)
{
    uint64_t page_size = getpagesize(), end = round_up(offset + length, page_size);
    for (uint64_t at = round_down(offset, page_size); at < end; at += RESIDENCY_STEP) {
        uint64_t step = MIN(RESIDENCY_STEP, end - at);
        if (lower_cached_pages(fd, at, step) < (int64_t)(step / page_size))
            return false;
    }
    return true;
}

/* A file system that cannot say leaves the window without extents: nothing there is plain. */
static void move_window(struct extent_window *window, uint64_t start)
{
    union {
        struct fiemap map;
        char space[sizeof(struct fiemap) + sizeof window->extents];
    } query = {.map = {
                   .fm_start = start,
                   .fm_length = window->limit - start,
                   .fm_extent_count = EXTENT_WINDOW,
               }};
    window->count = ioctl(window->fd, FS_IOC_FIEMAP, &query) < 0 ? 0 : query.map.fm_mapped_extents;
    memcpy(window->extents, query.map.fm_extents, window->count * sizeof *window->extents);

    const struct fiemap_extent *last = &window->extents[EXTENT_WINDOW - 1];
    window->start = start;
    window->end =
        window->count == EXTENT_WINDOW ? last->fe_logical + last->fe_length : window->limit;
}

bool lower_find_plain(struct extent_window *window, uint64_t start, uint64_t end,
                      uint64_t *device_offset)
{
    if (start < window->start || start >= window->end)
        move_window(window, start);

    for (unsigned i = 0; i < window->count; i++) {
        const struct fiemap_extent *extent = &window->extents[i];
        if (start < extent->fe_logical || end > extent->fe_logical + extent->fe_length)
            continue;
        /* Any flag that is not known to be harmless rules the extent out. */
        if (extent->fe_flags & ~(FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_MERGED))
            return false;
        *device_offset = extent->fe_physical + (start - extent->fe_logical);
        return true;
    }
    return false;
}
