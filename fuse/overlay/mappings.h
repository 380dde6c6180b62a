/*
 * Without passthrough, stores through a shared mapping stay in the kernel's cache above us, and the
 * kernel does not send them before every request that should see them.
 */
#pragma once

#include "fuse/overlay/state.h"

void mappings_init(struct overlay *overlay);

/*
 * Asks for the stores and waits. Returns false if it could not, and some may still be missing.
 * Not for use while serving a truncation or an fsync, which hold writeback up.
 */
bool mappings_collect(struct overlay *overlay, const struct node *node);

/* Whether a syncfs is only from that call, which needs nothing to be durable. */
bool mappings_is_collector(pid_t thread);

/* Ends collecting for good. Call it while the workers still answer what collectors ask. */
void mappings_stop(struct overlay *overlay);
