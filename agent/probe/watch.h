/* Runs the probe's eBPF programs on one mounted file system. It changes nothing there. */
#pragma once

#include "agent/probe/observation.h"
#include "agent/probe/watched_mount.h"

struct watch;

/* `mount` must outlive the watch. `cache_bytes` is a further size of cache to try, or zero. */
int watch_start(const struct watched_mount *mount, uint64_t cache_bytes, struct watch **watch,
                struct error *error);

/* Takes the device's reads and writes from the kernel. Call it a few times a second. */
void watch_collect(struct watch *watch);

/* The totals so far. */
void watch_peek(const struct watch *watch, struct probe_totals *totals);

/* Stops and frees the watch. The caller clears the observation. */
void watch_finish(struct watch *watch, struct observation *observation);
