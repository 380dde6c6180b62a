/* The operations on the contents of an open file. */
#pragma once

#include <fuse_lowlevel.h>

void data_add_operations(struct fuse_lowlevel_ops *operations);
