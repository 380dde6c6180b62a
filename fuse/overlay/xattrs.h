/* Extended attributes, ACLs among them. */
#pragma once

#include <fuse_lowlevel.h>

void xattrs_add_operations(struct fuse_lowlevel_ops *operations);
