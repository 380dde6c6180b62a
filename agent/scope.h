/*
 * The directories of overlay=DIR[:DIR...], and the overlay's mounts on them. For the main thread,
 * except where a call says otherwise.
 */
#pragma once

#include "agent/file_system.h"
#include "fuse/overlay/overlay.h"

struct scope;

struct scope *scope_new(const struct options *options, struct file_system *fs);
void scope_free(struct scope *scope);

/* Checks the directories, or makes them. Before the overlay starts. */
int scope_prepare(struct scope *scope, GPtrArray *warnings, struct error *error);

/* Mounts the file system, whose device number is `lower`, with the overlay on the directories. */
int scope_show(struct scope *scope, dev_t lower, struct overlay *overlay, struct error *error);

/* For a restart. The second stands for those two. */
void scope_offer(const struct scope *scope, struct parcel *offer);
void scope_inherit(struct scope *scope, struct parcel *offer);

/* The overlay has ended, and its device number may go to another mount. */
void scope_forget_overlay(struct scope *scope);

/* Whether any mount of the overlay is left in this namespace. */
bool scope_has_overlay(const struct scope *scope);

/* As subtrees_find_exposure(). From any thread. */
char *scope_find_exposure(const struct scope *scope);

/* Logs an exposure when it begins. */
void scope_watch(struct scope *scope);

/* Whether scope_follow_flags() has anything to do. */
bool scope_flags_have_changed(const struct scope *scope);

/* The rest may give up the overlay's last reference, so its unmount must not be deferred. */

/* Gives the overlay's mounts those flags, such as noexec, that the mount point has just changed. */
int scope_follow_flags(struct scope *scope, struct error *error);

/* Unmounts the directories, unless something is seen to keep them or the mount point busy. */
int scope_unmount(struct scope *scope, struct error *error);
