/* Runs the probe's eBPF programs on one mounted file system. It changes nothing there. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "agent/probe/observation.h"
#include "common/error.h"

struct watched_mount {
    char path[PATH_MAX];
    const char *type; /* "ext4" or "xfs" */
    dev_t device;
    uint64_t root_inode;
};

/* Finds the mount that holds `path`. It keeps nothing open, so the mount is never busy. */
int watched_mount_find(const char *path, struct watched_mount *mount, struct error *error);

struct watch;

int watch_start(const struct watched_mount *mount, struct watch **watch, struct error *error);

/* The totals so far. */
void watch_peek(const struct watch *watch, struct probe_totals *totals);

/* Stops and frees the watch. The caller clears the observation. */
void watch_finish(struct watch *watch, struct observation *observation);
