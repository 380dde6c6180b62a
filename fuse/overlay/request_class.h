/* Which requests may have to wait, and how many of each kind get a thread to do so. No I/O. */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>

enum request_class {
    REQUEST_CHANGE,      /* of names, attributes or data: whatever a frozen file system holds up */
    REQUEST_LARGE_WRITE, /* the same, and it fills much of its thread's buffer */
    REQUEST_WRITEBACK, /* of a mapping. Other requests wait for it, so it has threads of its own */
    REQUEST_FORGET,    /* counts only if it frees a deleted file */
    REQUEST_SYNC,      /* waits for the network, but not for a thaw */
    REQUEST_SEEK,      /* drains its file first, but that is mostly clean, as for cp and grep */
    REQUEST_FREE,      /* reads, lookups, opens and closes, which are never parked */
};

#define PARKED_CLASSES REQUEST_FREE

struct request_limits {
    const char *name;
    unsigned max_threads;
    bool waits_for_thaw;
};

extern const struct request_limits request_limits[PARKED_CLASSES];

/* For all of these, the request's body must follow its header. */

bool request_is_ring_call(const struct fuse_in_header *request);

/* Names or attributes. */
bool request_changes_metadata(const struct fuse_in_header *request);
enum request_class request_class_of(const struct fuse_in_header *request);

/* Whether it is mostly served from memory, and its thread has no other request under way. */
bool request_is_usually_quick(const struct fuse_in_header *request);

/* Whether the kernel sends it by itself, so that nobody waits for the answer. */
bool request_is_afterthought(const struct fuse_in_header *request);
