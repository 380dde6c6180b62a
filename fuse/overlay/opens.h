/* Open files, and the choice of the mode that serves them. */
#pragma once

#include "fuse/overlay/state.h"

struct open_file {
    uint64_t handle;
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

/* The file that a request names. It stays open until the request is answered. */
struct open_file *open_file_of(fuse_req_t request, const struct fuse_file_info *info);

/* Closes those that the kernel did not, once the connection has ended. */
void opens_close_all(struct overlay *overlay);
