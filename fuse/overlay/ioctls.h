/* The few ioctls that are passed on to the lower file system. */
#pragma once

#include <fuse_lowlevel.h>

void ioctls_add_operations(struct fuse_lowlevel_ops *operations);
