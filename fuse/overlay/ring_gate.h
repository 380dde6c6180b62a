/*
 * Puts a file's ring in order with every request about the file: before the request is served, the
 * ring is emptied, and closed or revoked if need be. Operations need not know of rings.
 */
#pragma once

#include <linux/fuse.h>

#include "fuse/overlay/nodes.h"

/* These bracket the serving of a request by this thread, its answer included. */
void ring_gate_enter(struct nodes *nodes, const struct fuse_in_header *request);
void ring_gate_leave(void);

/*
 * Whether a request is being served that would have revoked a grant. Ask after making one: a
 * request that this misses finds the grant.
 */
bool ring_gate_is_busy(const struct node *node);

/* Whether a ring could stand in for the writes of an open file with these flags. */
bool ring_gate_allows_flags(uint32_t flags);
