/* The overlay's two mounts: its view of the lower file system, and its own. */
#pragma once

#include "fuse/overlay/state.h"

/* Sets `lower_fd`. */
int mounts_open_lower(struct overlay *overlay, struct error *error);

/* Mounts the overlay's connection at the mount point, and sets `namespace_fd`. */
int mounts_attach(struct overlay *overlay, struct error *error);
