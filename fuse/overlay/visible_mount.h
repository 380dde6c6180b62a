/* The overlay's own mount, which programs see. Once it is attached, any thread may use it. */
#pragma once

#include "fuse/overlay/overlay.h"

struct visible_mount;

/*
 * Mounts the connection at the mount point, or with overlay=DIR nowhere. `config` must outlive the
 * result.
 */
int visible_mount_attach(const struct overlay_config *config, int fuse_fd,
                         struct visible_mount **visible, struct error *error);

/* For a restart. */
void visible_mount_offer(const struct visible_mount *visible, struct parcel *offer);
struct visible_mount *visible_mount_inherit(const struct overlay_config *config,
                                            struct parcel *offer);

/* As their namesakes in overlay.h. */
dev_t visible_mount_device(const struct visible_mount *visible);
int visible_mount_detached_fd(const struct visible_mount *visible);
void visible_mount_close_detached(struct visible_mount *visible);

/* Accepts NULL, and unmounts nothing. Close /dev/fuse first. */
void visible_mount_free(struct visible_mount *visible);

/*
 * Opens the root, even if the mount has been moved; a fuseblk's also if it is covered or detached.
 * With overlay=DIR it may open one of the directories instead.
 * Returns -1 if it is out of reach. This sends requests: see connection_run_apart().
 */
int visible_mount_open_root(const struct visible_mount *visible);
