#include "cli/file_blocks.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/openat2.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "cli/command.h"
#include "cli/extent_list.h"

/* These have no blocks of their own. */
#define WITHOUT_BLOCKS (FIEMAP_EXTENT_UNKNOWN | FIEMAP_EXTENT_NOT_ALIGNED)

#define LEASE_PATIENCE_SECONDS 10

G_DEFINE_AUTOPTR_CLEANUP_FUNC(DIR, closedir)

static void interrupt(int number)
{
    (void)number;
}

/*
 * With overlay=DIR, an open recalls the lease and waits until the file is drained, which an
 * fsfreeze can prevent. Once one has waited in vain, no other waits.
 */
static int open_file(struct file_blocks *blocks, int path_fd)
{
    int fd = lower_reopen(path_fd, O_RDONLY | O_NOATIME | O_NONBLOCK);
    if (fd != -EWOULDBLOCK || blocks->waited_in_vain)
        return fd;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
    alarm(LEASE_PATIENCE_SECONDS);
    fd = lower_reopen(path_fd, O_RDONLY | O_NOATIME);
    alarm(0);
    blocks->waited_in_vain = fd == -EINTR;
    return fd == -EINTR ? -EWOULDBLOCK : fd;
}

static int add_file(struct file_blocks *blocks, int path_fd)
{
    AUTO_CLOSE int fd = open_file(blocks, path_fd);
    if (fd < 0)
        return fd;
    uint32_t left_out = WITHOUT_BLOCKS | (blocks->only_written ? FIEMAP_EXTENT_UNWRITTEN : 0);
    for (uint64_t start = 0;;) {
        union {
            struct fiemap map;
            char space[sizeof(struct fiemap) + EXTENT_WINDOW * sizeof(struct fiemap_extent)];
        } query = {.map = {
                       .fm_start = start,
                       .fm_length = FIEMAP_MAX_OFFSET - start,
                       .fm_flags = blocks->only_written && start == 0 ? FIEMAP_FLAG_SYNC : 0,
                       .fm_extent_count = EXTENT_WINDOW,
                   }};
        if (ioctl(fd, FS_IOC_FIEMAP, &query) < 0)
            return -errno;
        bool has_more = false;
        for (unsigned i = 0; i < query.map.fm_mapped_extents; i++) {
            const struct fiemap_extent *extent = &query.map.fm_extents[i];
            if (!(extent->fe_flags & left_out))
                extent_list_add(blocks->extents, extent->fe_physical, extent->fe_length);
            start = extent->fe_logical + extent->fe_length;
            has_more = i + 1 == EXTENT_WINDOW && !(extent->fe_flags & FIEMAP_EXTENT_LAST);
        }
        if (!has_more)
            break;
    }
    blocks->files++;
    return 0;
}

static void complain(struct file_blocks *blocks, const char *visible, int code)
{
    struct error error;
    error_set(&error, "cannot find the blocks of %.350s: %s", visible,
              code == -EWOULDBLOCK
                  ? "its writer has not given up its lease; end any fsfreeze, and try again"
                  : strerror(-code));
    report(&error);
    blocks->failed = true;
}

static int add_directory(struct file_blocks *blocks, int *path_fd, const char *visible);

/*
 * Takes over a descriptor that was opened with O_PATH. Its type is checked before it is really
 * opened, because a user can put a FIFO in a file's place at any time.
 */
static int add_any(struct file_blocks *blocks, int opened_fd, const char *visible)
{
    AUTO_CLOSE int fd = opened_fd;
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return add_directory(blocks, &fd, visible);
    return S_ISREG(status.st_mode) ? add_file(blocks, fd) : 0;
}

static int add_directory(struct file_blocks *blocks, int *path_fd, const char *visible)
{
    AUTO_CLOSE int fd = lower_reopen(*path_fd, O_RDONLY | O_DIRECTORY | O_NOATIME);
    close_fd(path_fd); /* so that each level of a deep tree takes only one */
    if (fd < 0)
        return fd;
    g_autoptr(DIR) directory = fdopendir(fd);
    if (!directory)
        return -errno;
    int directory_fd = take_fd(&fd);
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(directory);
        if (!entry)
            return -errno;
        const char *name = entry->d_name;
        g_autofree char *child = g_build_filename(visible, name, NULL);
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
            g_hash_table_contains(blocks->covered, child))
            continue;
        int result =
            add_any(blocks, openat(directory_fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC), child);
        if (result < 0 && result != -ENOENT)
            complain(blocks, child, result);
    }
}

void file_blocks_add(struct file_blocks *blocks, int root_fd, const char *path, const char *visible)
{
    struct open_how how = {
        .flags = O_PATH | O_CLOEXEC,
        .resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS | RESOLVE_NO_XDEV,
    };
    int fd = (int)syscall(SYS_openat2, root_fd, path, &how, sizeof how);
    int result = add_any(blocks, fd, visible);
    if (result < 0)
        complain(blocks, visible, result);
}
