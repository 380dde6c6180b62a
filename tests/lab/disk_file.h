/* What the benchmarks' baselines share: a disk as a FUSE file, tuned as BASS's volume is. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

#include "common/busy_poll.h"
#include "common/util.h"
#include "fuse/connection.h"

#define REQUESTS_PER_TURN 16
#define STAY_AWAKE_US 60

/* Each request's user data. A program's own state may follow it. */
struct disk_file {
    uint64_t size;
    struct busy_poll busy_poll;
};

static inline void require(bool condition, const char *what, const char *cause)
{
    if (!condition) {
        fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, what, cause);
        exit(EXIT_FAILURE);
    }
}

static inline void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)info;
    const struct disk_file *file = fuse_req_userdata(request);
    struct stat status = {
        .st_ino = inode, .st_mode = S_IFREG | 0600, .st_nlink = 1, .st_size = file->size};
    fuse_reply_attr(request, &status, CONNECTION_FOREVER_SECONDS);
}

static inline void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)inode;
    info->direct_io = 1;
    fuse_reply_open(request, info);
}

/* `operations` has read, write and fsync. */
static inline struct fuse_session *
disk_file_mount(struct disk_file *file, struct fuse_lowlevel_ops operations, const char *path)
{
    signal(SIGPIPE, SIG_IGN);
    /* Freed buffers are used again, where new ones would fault on every page. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 256 * MIB);

    operations.init = connection_tune;
    operations.getattr = on_getattr;
    operations.open = on_open;
    struct error error;
    int fuse_fd = connection_open(&error);
    require(fuse_fd >= 0, "/dev/fuse", strerror(-fuse_fd));
    AUTO_CLOSE int mount_fd = connection_mount(fuse_fd, "bass-lab-initiator", S_IFREG, &error);
    require(mount_fd >= 0, "fsmount", strerror(-mount_fd));
    struct fuse_session *session = connection_session(fuse_fd, &operations, file);
    bool moved = session && move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) == 0;
    require(moved, path, strerror(errno));
    return session;
}

static inline void disk_file_await(struct disk_file *file, struct pollfd *watched, size_t count)
{
    uint64_t awake_until_us = now_us() + STAY_AWAKE_US;
    while (poll_until(watched, count, 0) == 0)
        if (!busy_poll_yield(&file->busy_poll, awake_until_us)) {
            poll_until(watched, count, UINT64_MAX);
            return;
        }
}

static inline void disk_file_serve(struct fuse_session *session)
{
    static struct fuse_buf buffer;
    int served = 1;
    for (int i = 0; served > 0 && i < REQUESTS_PER_TURN; i++)
        served = connection_serve_one(session, &buffer);
    require(served >= 0, "/dev/fuse", strerror(-served));
}
