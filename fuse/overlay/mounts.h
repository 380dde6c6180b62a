/* The overlay's two mounts: its view of the lower file system, and its own. */
#pragma once

#include "fuse/overlay/state.h"

/* Sets `lower_fd`. */
int mounts_open_lower(struct overlay *overlay, struct error *error);

/* Mounts the overlay's connection at the mount point, and sets `namespace_fd` and `device`. */
int mounts_attach(struct overlay *overlay, struct error *error);

/* The root of the visible mount; -1 if that is covered or detached. */
int mounts_open_visible(const struct overlay *overlay);
