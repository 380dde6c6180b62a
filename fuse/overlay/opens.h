/* Opening, creating and closing regular files. */
#pragma once

#include "fuse/overlay/open_files.h"
#include "fuse/overlay/state.h"

void opens_add_operations(struct fuse_lowlevel_ops *operations);

/* The file that a request names. It stays open until the request is answered. */
static inline struct open_file *open_file_of(fuse_req_t request, const struct fuse_file_info *info)
{
    return open_files_get(overlay_of(request)->open_files, info->fh);
}

/* Closes those that the kernel did not, once the workers have stopped. */
void opens_close_all(struct overlay *overlay);
