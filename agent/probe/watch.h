/* Runs the probe's eBPF programs on one mounted file system. It changes nothing there. */
#pragma once

#include "agent/probe/observation.h"
#include "agent/probe/watched_mount.h"

struct watch;

/* `mount` must outlive the watch. */
int watch_start(const struct watched_mount *mount, struct watch **watch, struct error *error);

/* The totals so far. */
void watch_peek(const struct watch *watch, struct probe_totals *totals);

/* Stops and frees the watch. The caller clears the observation. */
void watch_finish(struct watch *watch, struct observation *observation);
