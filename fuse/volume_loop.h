/* The volume process's event loop: requests from the kernel, the transport, and the cache's disk.
 */
#pragma once

#include "agent/volume/cache_file.h"
#include "fuse/connection.h"
#include "fuse/volume_files.h"

/* It must outlive the process's threads. Whoever starts the process fills in the first part. */
struct volume_loop {
    struct volume_config config;
    struct volume_files files;
    struct cache_file *cache_file; /* or NULL */
    struct fuse_session *session;
    struct fuse_init_in init; /* the connection's first request */
    bool intake_is_closed;    /* new requests wait in the kernel */

    struct fuse_buf buffer;
    int orphaned_fd;
    bool watching, ending;
    uint64_t end_us; /* when to start ending, and then when to give up */
};

int volume_loop_init(struct volume_loop *loop, const struct volume_config *config,
                     struct error *error);

/* Waits once and works. It does not wait if `is_done`. Returns whether `other_fd` is readable. */
bool volume_loop_turn(struct volume_loop *loop, int other_fd,
                      bool (*is_done)(const struct volume_loop *loop));

/* Turns until the volume has ended, and returns 0; or until `other_fd` is readable, and returns 1.
 */
int volume_loop_run(struct volume_loop *loop, int other_fd, struct error *error);

/* Whether the client has died, or the volume is on its way out for another reason. */
bool volume_loop_is_ending(const struct volume_loop *loop);
