/*
 * Reads requests from the kernel, and keeps the bytes of those that are parked.
 *
 * There is no peeking at /dev/fuse, and no putting a request back: to reach a read, we must take in
 * every write before it. The first few megabytes of parked requests are copied. After that,
 * requests are spliced, and a large one is kept as a pipe. That only refers to the pages of the
 * kernel's cache in which the write already lies, so it takes no memory for its data. (The data of
 * a direct write are in no cache. The kernel copies those into the pipe.)
 *
 * Those pages are live. From Linux 6.17, writeback of a mapping may zero the file's last page
 * beyond the old end, where a waiting write has put its bytes. So those are copied too.
 */
#pragma once

#include "fuse/overlay/kernel.h"

struct inbox;

/* Where a request's bytes are, apart from a worker's buffer: in one of the two, or nowhere. */
struct kept_request {
    size_t length;
    void *copy;
    int pipe_fd;
    size_t protected_at; /* with a pipe: where in the request that page begins, or 0 */
    void *protected_copy;
};

struct inbox *inbox_new(struct kernel *kernel);
void inbox_free(struct inbox *inbox);

/* As kernel_receive(), for one thread at a time. On success, `kept` needs inbox_discard(). */
ssize_t inbox_receive(struct inbox *inbox, void *buffer, struct kept_request *kept);

/* The rest are for any thread. */

/* Makes `kept` independent of the buffer that the request is in. */
void inbox_keep(struct inbox *inbox, void *buffer, struct kept_request *kept);

/* Puts a kept request into a buffer, as if it had just been received. */
void inbox_restore(struct inbox *inbox, void *buffer, struct kept_request *kept);

void inbox_discard(struct inbox *inbox, struct kept_request *kept);
