/*
 * The kernel copies a write into its cache above us before it sends it. Since Linux 7.3 the bytes
 * stay there if we refuse them, and before that they stay in any mapping.
 */
#pragma once

#include "fuse/overlay/opens.h"

/*
 * Answers a cached write that has failed, or was short, once the rest of its bytes have left the
 * kernel's cache. `result` is the error, or how many were written. May return before the answer.
 */
void refusals_reply(fuse_req_t request, struct open_file *file, uint64_t offset, size_t size,
                    ssize_t result);

void refusals_add_operations(struct fuse_lowlevel_ops *operations);

/* Drops all that the kernel has cached of the file. No write to it may be under way. */
void refusals_drop_cache(struct overlay *overlay, const struct node *node);

void refusals_init(struct overlay *overlay);

/* Call it while requests are served: taking bytes back waits for pages that they keep locked. */
void refusals_stop(struct overlay *overlay);
