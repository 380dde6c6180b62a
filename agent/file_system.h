/*
 * The lower file system: the ext4 or XFS on the device, or the one that a source directory is on.
 * For the main thread, except where a call says otherwise.
 */
#pragma once

#include <glib.h>

#include "agent/device.h"
#include "agent/mount/lower.h"

struct file_system;

/* `device` is NULL for a directory. That of an attached LUN is never mounted. */
struct file_system *file_system_new(const struct options *options, struct device *device);
void file_system_free(struct file_system *fs);

/* Each makes a private mount, and appends to `warnings` what the operator should know. */
int file_system_open_directory(struct file_system *fs, GPtrArray *warnings, struct error *error);
int file_system_mount_device(struct file_system *fs, int run_fd, GPtrArray *warnings,
                             struct error *error);

/* For a restart. The second stands for either of those. */
void file_system_offer(const struct file_system *fs, struct parcel *offer);
void file_system_inherit(struct file_system *fs, struct parcel *offer);

/* "ext4" or "xfs", once it is mounted. */
const char *file_system_type(const struct file_system *fs);

/* The private mount. Any thread may use it while the overlay runs. */
const struct lower *file_system_lower(const struct file_system *fs);

/* Moves the private mount to the mount point and keeps no hold on it, so that umount(8) works. */
int file_system_move_to_mountpoint(struct file_system *fs, struct error *error);

/* A second mount with the same flags, attached nowhere, for the caller to close. */
int file_system_mount_again(const struct file_system *fs, struct lower *lower, struct error *error);

/* Closes the private mount, since a second one is at the mount point. */
void file_system_let_go(struct file_system *fs);

/* A mount of it for the caller to close, private or not. -ENOENT if it is mounted nowhere. */
int file_system_reach(const struct file_system *fs, struct lower *lower, struct error *error);

/* Of a device only. With an overlay above, sync that instead. */
int file_system_flush(struct file_system *fs);
int file_system_grow(struct file_system *fs, struct error *error);

/* From any thread. Neither does I/O. The second cannot tell once the private mount has gone. */
bool file_system_has_new_errors(const struct file_system *fs);
bool file_system_has_shut_down(struct file_system *fs);

/* Whether ext4 had recorded errors before this mount. From any thread. */
bool file_system_had_errors(const struct file_system *fs);

/* Afterwards a device's file system is on the volume in full, and nothing can change it. */
int file_system_stop(struct file_system *fs);
