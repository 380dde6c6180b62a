/*
 * Prefetching for a thread that walks a cold tree, as du, find and rsync do. It would wait for one
 * directory after another, so each time it does, some of that directory's siblings are read
 * together. Only metadata is read, and a wrong guess costs only time. Any thread may call.
 */
#pragma once

#include "common/error.h"
#include "common/stats.h"
#include "fuse/overlay/nodes.h"

struct walks;

int walks_start(struct stats *stats, struct walks **walks, struct error *error);

/* Waits for the reads that are under way. Call it after the workers have stopped. Accepts NULL. */
void walks_stop(struct walks *walks);

/* `thread` has had to wait for the first entries of `directory`, which is in use. */
void walks_note_cold_listing(struct walks *walks, pid_t thread, struct node *directory);
