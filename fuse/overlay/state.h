/*
 * What an operation finds through its request: the parts of the overlay. overlay.c makes and frees
 * them, and each keeps its own state behind its own header.
 */
#pragma once

#include <semaphore.h>

#include "fuse/overlay/kernel.h"
#include "fuse/overlay/nodes.h"
#include "fuse/overlay/overlay.h"

struct overlay {
    /* These do not change while requests are served. */
    struct overlay_config config;
    int lower_fd;         /* the lower root, with no other mount below it */
    bool exclusive;       /* nothing changes the files that we show but through us */
    bool scoped;          /* we show only some directories, and the rest is mounted in public */
    const char *no_rings; /* why not; NULL if programs can have them */

    struct kernel kernel;
    struct workers *workers;
    struct parking *parking;
    struct flusher *flusher;
    struct rings *rings;
    struct nodes nodes;
    struct open_files *open_files;
    struct directories *directories;
    struct policy *policy;
    struct learning *learning;
    struct walks *walks; /* NULL with prefetch=off */
    struct visible_mount *visible;
    struct collector *collector;
    sem_t refusal_places;

    /* The rest is for overlay.c and handover.c alone. */
    _Atomic bool defers_unmount, is_unmounted;
    /* A sync by any user must not use up the error that the operator's next flush would report. */
    _Atomic uint64_t errors_seen_by_syncfs, errors_seen_by_flush;
};

static inline struct overlay *overlay_of(fuse_req_t request)
{
    return kernel_userdata(request);
}

/* The exception to `exclusive`: the file may have a link or a user outside of our directories. */
static inline bool may_change_outside(const struct overlay *overlay, const struct node *node)
{
    return overlay->scoped && node->may_be_shared;
}

/* Starts a use of the node, for an operation that needs no more than O_PATH. */
static inline int use_node(fuse_req_t request, fuse_ino_t id, struct node **node)
{
    return nodes_use(&overlay_of(request)->nodes, id, ACCESS_PATH, node);
}

/* The same for a directory. One that others can replace must be found to be stale. */
static inline int use_directory(fuse_req_t request, fuse_ino_t id, struct node **node)
{
    int result = use_node(request, id, node);
    if (result == 0 && overlay_of(request)->exclusive && !overlay_of(request)->scoped)
        node_keep_while_recent(*node);
    return result;
}

static inline void reply_result(fuse_req_t request, int result)
{
    fuse_reply_err(request, -result);
}

static inline void reply_written(fuse_req_t request, ssize_t written)
{
    if (written < 0)
        reply_result(request, (int)written);
    else
        fuse_reply_write(request, written);
}
