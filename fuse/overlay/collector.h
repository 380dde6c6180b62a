/*
 * Without passthrough, stores through a shared mapping stay in the kernel's cache above us, and the
 * kernel does not send them before every request that should see them. The collector has them sent.
 * Calls may come from any thread, with no lock.
 */
#pragma once

#include "fuse/overlay/nodes.h"
#include "fuse/overlay/visible_mount.h"
#include "fuse/overlay/workers.h"

struct collector;

struct collector *collector_new(const struct visible_mount *visible);

/* Accepts NULL. */
void collector_free(struct collector *collector);

/*
 * Returns once the workers have written every store so far, or with -OVERLAY_MOUNT_IS_HIDDEN or the
 * error of a write. Not for a worker. It may give up the mount's last reference, and then waits for
 * the answer to that unmount.
 */
int collector_collect(struct collector *collector);

/*
 * The same by an fsync of each of these nodes, for a mount whose syncfs the kernel does not
 * forward, and therefore does not wait for. It breaks a write lease on them, as any reader does.
 */
int collector_collect_each(struct collector *collector, const fuse_ino_t *ids, size_t count,
                           uint32_t generation);

/*
 * The same for a worker whose request is about this node. Returns false if stores may be missing.
 * Not for use while serving a truncation or an fsync, which hold writeback up.
 */
bool collector_collect_for(struct collector *collector, struct workers *workers,
                           const struct node *node);

/* Whether a sync is only the collector's, which needs nothing to be durable. */
bool collector_owns_thread(pid_t thread);

/* Ends collecting by workers for good. Call it while they still answer what the collector asks. */
void collector_stop(struct collector *collector);
