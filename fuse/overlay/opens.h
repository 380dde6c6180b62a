/* Open files, and the choice of the mode that serves them. */
#pragma once

#include "fuse/overlay/state.h"

struct open_file {
    GList link;
    struct node *node; /* in use */
    struct absorber *absorber;
    struct identity opener;
    pid_t opening_thread;
    bool writing, append_only;
    bool mappable;        /* stores could be waiting in the kernel's cache above us */
    bool direct_io;       /* the kernel sends us each write, and leaves set-ID and O_SYNC to us */
    uint64_t errors_seen; /* under the absorber's lock */
    _Atomic bool has_lost_stores;
};

static inline struct open_file *open_file_of(const struct fuse_file_info *info)
{
    return (struct open_file *)(uintptr_t)info->fh;
}

/* Closes those that the kernel did not, once the connection has ended. */
void opens_close_all(struct overlay *overlay);
