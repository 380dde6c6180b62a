/* The overlay's own mount, which programs see. Once it is attached, any thread may use it. */
#pragma once

#include "fuse/overlay/overlay.h"

struct visible_mount;

/* Mounts the connection at the mount point. `config` must outlive the result. */
int visible_mount_attach(const struct overlay_config *config, int fuse_fd,
                         struct visible_mount **visible, struct error *error);

/* Accepts NULL, and unmounts nothing. Close /dev/fuse first. */
void visible_mount_free(struct visible_mount *visible);

/*
 * Opens the root, even if the mount has been moved; a fuseblk's also if it is covered or detached.
 * Returns -1 if it is out of reach. This sends requests: see connection_run_apart().
 */
int visible_mount_open_root(const struct visible_mount *visible);
