/*
 * The mount that programs see: the overlay, or else the file system itself, which with overlay=DIR
 * has the overlay on some directories. An attached LUN has one that is never shown. For the main
 * thread, except where a call says otherwise.
 */
#pragma once

#include "agent/file_system.h"
#include "fuse/overlay/overlay.h"

struct visible;

struct visible *visible_new(const struct options *options, struct stats *stats,
                            struct device *device, struct file_system *fs);
void visible_free(struct visible *visible);

/* Mounts. An overlay calls `prepare_change` as struct overlay_config says. */
int visible_show(struct visible *visible, void (*prepare_change)(void *context), void *context,
                 GPtrArray *warnings, struct error *error);

/* For a restart. The second stands for visible_show(); after a failure, exit. */
void visible_offer(const struct visible *visible, struct parcel *offer);
int visible_inherit(struct visible *visible, void (*prepare_change)(void *context), void *context,
                    struct parcel *offer, struct error *error);

/* NULL with overlay=off, and once the overlay has ended. */
struct overlay *visible_overlay(const struct visible *visible);

/*
 * For an overlay whose connection has ended. If that is because the last overlaid directory has
 * been unmounted, it ends the overlay and returns true: the mount goes on as with overlay=off.
 */
bool visible_outlive_overlay(struct visible *visible);

/* As scope_watch() and scope_follow_flags(). Call them when the mount table has changed. */
void visible_watch(struct visible *visible);
int visible_follow_flags(struct visible *visible, struct error *error);

/* These five may come from any thread, and wait for no I/O. */
bool visible_is_mounted(const struct visible *visible);
bool visible_has_super_option(const struct visible *visible, const char *word);
bool visible_has_shut_down(const struct visible *visible);  /* if it is the file system itself */
char *visible_find_exposure(const struct visible *visible); /* see scope_find_exposure() */
void visible_list_files(struct visible *visible,
                        void (*visit)(const struct overlay_file *file, void *context),
                        void *context);
void visible_warn_of_modes(struct visible *visible, GPtrArray *warnings);

/* Makes everything that was written durable. It would wait for a freeze to end. */
int visible_flush(struct visible *visible, struct error *error);

/* Drains an overlay and keeps its writers waiting. overlay_strerror() explains an error. */
int visible_pause(struct visible *visible);
void visible_resume(struct visible *visible);

/* Unmounts, or returns -EBUSY if it is in use. */
int visible_unmount(struct visible *visible, struct error *error);

/* Detaches the mount, in use or not, and ends the overlay. An error: held writes were lost. */
int visible_stop(struct visible *visible);
