/* Making a FUSE connection without fusermount. */
#pragma once

#include <fuse_lowlevel.h>

#include "common/error.h"

/* Returns a descriptor of /dev/fuse. */
int connection_open(struct error *error);

/*
 * Makes a root-only file system on the connection, with the given type of root (S_IFDIR or
 * S_IFREG), and returns its mount as a descriptor. It is attached nowhere, and goes away with its
 * last user unless move_mount() attaches it.
 */
int connection_mount(int fuse_fd, const char *subtype, mode_t root_type, struct error *error);

/* A libfuse session that reads `fuse_fd`, and closes it when destroyed. NULL on failure. */
struct fuse_session *connection_session(int fuse_fd, const struct fuse_lowlevel_ops *operations,
                                        void *userdata);
