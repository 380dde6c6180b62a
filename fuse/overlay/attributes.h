/* Owners, modes, sizes and times. */
#pragma once

#include "fuse/overlay/state.h"

void attributes_add_operations(struct fuse_lowlevel_ops *operations);

/* For how many seconds the kernel may trust the node's attributes; with NULL, a name. */
double attributes_timeout(const struct overlay *overlay, const struct node *node);

/* Has the kernel ask for them again, after a change that no reply tells it of. */
void attributes_invalidate(struct overlay *overlay, const struct node *node);

/* For a node in use: takes away the set-ID bits that a write by this caller would. */
int attributes_drop_set_id(fuse_req_t request, struct node *node);

/* The `birth_time` hook of the kernel connection. */
int attributes_with_birth_time(void *userdata, fuse_ino_t id, struct stat *status, double *timeout,
                               struct timespec *birth);
