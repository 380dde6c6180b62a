/*
 * In whose name a request comes. Once a file system allows idmapped mounts, the kernel says that
 * only when a file is created, and then gives the IDs that the file is to have on the disk.
 */
#pragma once

#include "fuse/overlay/state.h"

/* As this machine knows them. Nobody, if the kernel does not say and the process is out of sight.
 */
struct identity caller_of(fuse_req_t request);

/* Who is to own what the request creates. */
struct identity creator_of(fuse_req_t request);

/* Whether /proc shows callers under the numbers that requests have, as caller_of() needs. */
bool callers_are_in_proc(void);

/* Also true of a thread that has gone, or that is out of sight. */
bool thread_is_exiting(pid_t thread);
