/*
 * A memory limit of cgroup v1 can deadlock a mount. Such a cgroup does not throttle dirty pages, so
 * whoever needs memory at its limit waits for one of its pages that is being written back (see
 * shrink_folio_list() in the kernel). If that page waits for bassd, bassd waits for itself, and
 * cannot be killed. It cannot do without new memory either: even its code may have been evicted.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "agent/config/options.h"

/*
 * Whether the process or an ancestor of its cgroup has such a limit. `membership` is the text of
 * /proc/self/cgroup, and `table` the mount table. False if the cgroup is mounted nowhere.
 */
bool memory_limit_is_v1(const char *membership, const GPtrArray *table);

/* Adds a text for each deadlock that a mount with these options risks in this process. */
void memory_limit_add_warnings(const struct options *options, GPtrArray *warnings);
