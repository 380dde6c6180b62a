/* The FUSE mirror of the lower file system. Calls may come from any thread. */
#pragma once

#include <errno.h>
#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "agent/config/options.h"
#include "agent/handover/parcel.h"
#include "agent/volume/client.h"
#include "common/error.h"
#include "common/stats.h"

struct overlay;

struct overlay_config {
    const struct options *options;
    struct stats *stats;
    int lower_fd;                 /* the lower root, in a private mount of its own; borrowed */
    struct volume_client *volume; /* NULL over a directory */
    const char *block_device;     /* an unused one, as fuseblk's source; NULL for plain fuse */
    unsigned mount_attributes;    /* MOUNT_ATTR_* for the visible mount */

    /* Runs before a request that needs the mount to be writable, and has no file open for that. */
    void (*prepare_change)(void *context);
    void *context;
};

/*
 * Mounts at options->mountpoint with the subtype "bass", and returns once the mount is usable.
 * Sets the features absorb, learning, prefetch, passthrough, ring, patch and syncfs. What the
 * config points to must outlive the overlay. With overlay=DIR the mount is attached nowhere: see
 * overlay_detached_fd().
 */
int overlay_start(const struct overlay_config *config, struct overlay **overlay,
                  struct error *error);

/*
 * In place of that, for the mount that overlay_offer() has described. It reads no request yet: see
 * fuse/overlay/handover.h. A failure frees nothing, and the process has to exit.
 */
int overlay_inherit(const struct overlay_config *config, struct parcel *offer,
                    struct overlay **overlay, struct error *error);
void overlay_offer(struct overlay *overlay, struct parcel *offer);

/* The device number of the overlay's mounts. */
dev_t overlay_device(const struct overlay *overlay);

/* The mount that is attached nowhere; borrowed. Close it once other mounts keep the overlay. */
int overlay_detached_fd(const struct overlay *overlay);
void overlay_close_detached(struct overlay *overlay);

/* Polls as readable once the kernel has ended the connection: an unmount or an abort. */
int overlay_exit_fd(const struct overlay *overlay);

/*
 * While on, the last umount(2) of a fuseblk mount syncs, makes overlay_exit_fd() readable, and then
 * waits for the connection to end. So turn it off before unmounting in this process. Off at first.
 */
void overlay_defer_unmount(struct overlay *overlay, bool defer);

/* Returns a descriptor that keeps the connection, past overlay_stop(), until it is closed. */
int overlay_hold_connection(const struct overlay *overlay);

/* A mount without a block device cannot be asked for its stores then. No sync fails with this. */
#define OVERLAY_MOUNT_IS_HIDDEN EHOSTUNREACH

/*
 * Collects the stores to mappings, drains everything, syncs the lower file system and flushes the
 * volume. Not at the same time as overlay_pause(), overlay_defer_unmount() or itself.
 */
int overlay_sync(struct overlay *overlay);

/* Drains everything. It makes nothing durable, and leaves any error for the next sync to report. */
void overlay_drain(struct overlay *overlay);

/*
 * Stops taking writes into memory and syncs, so that the caller can freeze the lower file system.
 * Writers wait until overlay_resume(). After an error the overlay is not paused.
 */
int overlay_pause(struct overlay *overlay);
void overlay_resume(struct overlay *overlay);

/* Describes a negative result of overlay_sync() or overlay_pause(), or any negative errno. */
const char *overlay_strerror(int result);

struct overlay_file {
    const char *path; /* from the mount's root, as raw bytes */
    bool absorbing;
    bool forwarded;     /* not absorbing, and yet the overlay does some of its I/O */
    const char *reason; /* why it is absorbing or not */
    uint64_t held_bytes;
    uint64_t ring_writes;
    const char *no_ring; /* why not; NULL while it has one */
};

/* Visits each open file. Does no I/O, and never waits for any. */
void overlay_list_files(struct overlay *overlay,
                        void (*visit)(const struct overlay_file *file, void *context),
                        void *context);

/* Adds a sentence for the open file that suffers most from each wrong mode. Does no I/O either. */
void overlay_warn_of_modes(struct overlay *overlay, GPtrArray *warnings);

/*
 * Ends the connection if the caller's unmount has not, drains and syncs, closes every
 * lower descriptor of its own and frees the overlay. Returns the error of that last sync, or of
 * any held write that was lost.
 */
int overlay_stop(struct overlay *overlay);

/* Sets the same features as overlay_start() would on this kernel, and mounts nothing visible. */
void overlay_check(const struct options *options, struct stats *stats);
