/*
 * The attached rings of a mount: their share of its memory, and the thread that closes each window
 * after some milliseconds. So whatever let a window open is soon asked again, and nothing stays in
 * a ring for long. Calls may come from any thread.
 */
#pragma once

#include "agent/files/ring.h"

struct rings;

/* For the flusher that was started with this config. */
int rings_start(const struct flusher_config *config, struct flusher *flusher, struct rings **rings);

/* All must be detached. Accepts NULL. */
void rings_stop(struct rings *rings);

/* Why the user can attach no memory to this ring now, or NULL. */
const char *rings_find_limit(struct rings *rings, const struct ring *ring, uid_t user);

/* Maps the memfd, in place of any earlier one, and grants it. Or returns 0; the ring knows why. */
uint64_t rings_attach(struct rings *rings, struct ring *ring, int memory_fd, uid_t user);
void rings_detach(struct rings *rings, struct ring *ring);

/* ring_open(), and ring_close() in time. */
void rings_open(struct rings *rings, struct ring *ring);

void rings_close_all(struct rings *rings);
void rings_revoke_all(struct rings *rings, const char *reason);
