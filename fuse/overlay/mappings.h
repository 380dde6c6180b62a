#pragma once

#include "fuse/overlay/state.h"

/*
 * Without passthrough, stores through a shared mapping stay in the kernel's cache above us, and the
 * kernel does not send them before every request that should see them. This asks for them and
 * waits. Not for use while serving a truncation or an fsync, which hold writeback up.
 */
void mappings_collect(struct overlay *overlay, const struct node *node);

/* Whether a syncfs is only from that call, which needs nothing to be durable. */
bool mappings_is_collector(pid_t thread);
