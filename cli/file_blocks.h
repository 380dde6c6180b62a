/*
 * Finds where files lie on the device. It looks at the lower file system, since FUSE has no FIEMAP,
 * and reads no data there: a cached page would stand in the way of patches.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct file_blocks {
    bool only_written;   /* write back what has no blocks yet, and leave out unwritten extents */
    GHashTable *covered; /* the visible paths at which other file systems are mounted */
    GArray *extents;     /* an extent list, which is added to */
    uint64_t files;
    bool failed;
    bool waited_in_vain; /* for a lease */
};

/*
 * Adds the file, or the regular files below the directory, that `path` names from the lower root.
 * `visible` is the name that users have for it. Reports each failure, and goes on with the rest.
 */
void file_blocks_add(struct file_blocks *blocks, int root_fd, const char *path,
                     const char *visible);
