/* Finds what the probe is to watch: an ext4 or XFS, and any BASS overlay on it. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "agent/probe/observation.h"
#include "common/error.h"

struct watched_mount {
    char path[PATH_MAX];
    char subtree[PATH_MAX]; /* as in struct observation */
    const char *type;       /* "ext4" or "xfs" */
    enum mount_kind kind;
    dev_t device;
    dev_t overlay_device; /* 0 without an overlay */
    uint64_t root_inode;  /* 0 for the file system's own root */
};

/* Finds the mount that holds `path`. It keeps nothing open, so the mount is never busy. */
int watched_mount_find(const char *path, struct watched_mount *mount, struct error *error);
