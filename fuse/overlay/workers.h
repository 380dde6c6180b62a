/*
 * The threads that serve requests. One at a time is the listener: it reads /dev/fuse, serves what
 * it reads, and polls briefly for more, so that a run of quick requests wakes nobody. Before work
 * that may block it steps aside, and only if a request arrives meanwhile does another take over:
 * at once, or as relief.h says. The listener also takes up the parked requests that can go on.
 */
#pragma once

#include "fuse/overlay/kernel.h"
#include "fuse/overlay/parking.h"

/* request_class.c says how many of them changes and syncs may take. The spare ones end in time. */
#define WORKERS_MAX_THREADS 1024

struct workers;

/* For `follows_io_priority`, see io_priority.h. They begin with the intake closed. */
int workers_start(struct kernel *kernel, struct parking *parking, bool follows_io_priority,
                  struct workers **workers);

/* While it is closed, new requests wait in the kernel. Those that have been read go on. */
void workers_set_intake(struct workers *workers, bool open);

/* With the intake closed: whether every request that was read is answered. That then stays so. */
bool workers_have_answered_all(const struct workers *workers);

/*
 * These bracket a wait for the kernel that only other requests can end. Meanwhile those are read
 * even with the intake closed. The first is for a worker that has stepped aside.
 */
void workers_begin_awaiting_requests(struct workers *workers);
void workers_end_awaiting_requests(struct workers *workers);

/* Polls as readable once the connection has ended. */
int workers_exit_fd(const struct workers *workers);

/* Takes no more requests, and makes that descriptor readable. */
void workers_announce_exit(struct workers *workers);

/* Waits for the requests that are being served, drops the parked ones, and frees everything. */
void workers_stop(struct workers *workers);

/* Whether other requests would wait if this thread blocked. */
bool workers_is_listener(void);

/* Lets other requests be served while this thread blocks. Does nothing on other threads. */
void workers_step_aside(void);

/* Listens again, unless another thread has begun to. Cheapest before the reply wakes a caller. */
void workers_step_back(void);

/*
 * For a write or a forget that may block: steps aside, if it may have a thread now. If not, the
 * request is parked, and the operation must return without an answer. Other requests arrive with
 * their thread.
 */
bool workers_begin_blocking(fuse_req_t request);

/* Parks the write that this thread is serving. It arrives again once the condition is met. */
void workers_park(fuse_req_t request, struct condition condition);

/* Whether this thread's request would leave its bytes in the kernel's cache. */
bool workers_would_park_as_pipe(void);

/* If it is parked so, a page of its data, from `bytes` on, is copied all the same. */
void workers_protect_if_parked(const char *bytes);
