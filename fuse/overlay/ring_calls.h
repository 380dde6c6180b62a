/* The preload library's ioctls. */
#pragma once

#include "fuse/overlay/open_files.h"
#include "fuse/overlay/state.h"

/* Answers one, for a regular file. `size` is that of the input, and of the room for the answer. */
void ring_calls_serve(fuse_req_t request, struct open_file *file, unsigned command,
                      const void *input, size_t size);
