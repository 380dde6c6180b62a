#include "agent/files/stoppage.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

/*
 * Asking takes a seventh as long as a whole held write. Stopping a file system takes longer than
 * this, so a program that stops it and then writes is never given an answer from before. One that
 * writes just as it stops may be, and hears of it from fsync, since every drain asks anew.
 */
#define RECENT_US 50

enum lower_type lower_type_of(int fd)
{
    struct statfs status;
    return fstatfs(fd, &status) == 0 && status.f_type == XFS_SUPER_MAGIC ? LOWER_XFS : LOWER_EXT4;
}

static int ask_xfs(int fd)
{
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH, 0, &status) < 0 ? -errno : 0;
}

/*
 * ext4 looks at its own state first, and then turns MAP_SYNC down unless the file is in persistent
 * memory. An empty write would tell as much, but waits for the inode's lock and for a thaw.
 */
static int ask_ext4(int fd)
{
    void *mapping = mmap(NULL, 1, PROT_READ, MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0);
    return mapping == MAP_FAILED ? -errno : munmap(mapping, 1);
}

int stoppage_check(enum lower_type type, int fd)
{
    int answer = type == LOWER_XFS ? ask_xfs(fd) : ask_ext4(fd);
    return answer == -EIO || answer == -EROFS ? answer : 0;
}

bool stoppage_is_likely(struct stoppage *stoppage, int fd, uint64_t now)
{
    if (now < stoppage->running_us + RECENT_US)
        return false;
    if (stoppage_check(stoppage->type, fd) < 0)
        return true;
    stoppage->running_us = now;
    return false;
}

int stoppage_check_fully(enum lower_type type, int fd)
{
    struct statvfs status;
    if (fstatvfs(fd, &status) == 0 && status.f_flag & ST_RDONLY)
        return -EROFS;
    return stoppage_check(type, fd);
}
