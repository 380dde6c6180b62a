/* What the two programs that serve a disk as a FUSE file have in common. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>

#include "common/util.h"
#include "fuse/connection.h"

static inline void insist(bool condition, const char *what)
{
    if (condition)
        return;
    perror(what);
    exit(EXIT_FAILURE);
}

static inline struct fuse_session *
mount_file(const char *path, const struct fuse_lowlevel_ops *operations, void *store)
{
    struct error error;
    int fuse_fd = connection_open(&error);
    insist(fuse_fd >= 0, "/dev/fuse");
    AUTO_CLOSE int mount_fd = connection_mount(fuse_fd, "bass-lab-store", S_IFREG, &error);
    insist(mount_fd >= 0, "fsmount");
    struct fuse_session *session = connection_session(fuse_fd, operations, store);
    insist(session && move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) == 0, path);
    return session;
}
