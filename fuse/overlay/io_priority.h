/*
 * Our threads do the lower I/O of their callers. They take on ionice's idle class with it, so that
 * eBPF sees a backup for what it is. Each call is about the thread that makes it.
 */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>

/* Before each request, whose body must follow its header. A sync is never served as idle. */
void io_priority_follow_caller(const struct fuse_in_header *request);

/* To pass the class on with work for another thread. */
bool io_priority_is_idle(void);
void io_priority_set_idle(bool idle);
