/*
 * Where a cache on a disk may lie. On a BASS mount it would save no round trip, and would keep that
 * mount from ending. Such a mount may be hung, so it is told from the mount table and sysfs alone.
 */
#pragma once

#include <limits.h>

#include "agent/mount/table.h"
#include "common/error.h"

/*
 * Whether the mount is an overlay or is stored on a BASS device, even through partitions, device
 * mapper, RAID or other loop devices. `sysfs` is where that is mounted.
 */
bool mount_depends_on_bass(const GPtrArray *table, const struct mount_entry *mount,
                           const char *sysfs);

/* Checks the directory and makes its path absolute. `mountpoint` is resolved, or empty. */
int cache_directory_resolve(char path[PATH_MAX], const char *mountpoint, struct error *error);
