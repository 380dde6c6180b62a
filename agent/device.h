/* A LUN as a block device: the volume process, and a loop device on top. For the main thread. */
#pragma once

#include "agent/config/options.h"
#include "agent/mount/identify.h"
#include "agent/mount/loop.h"
#include "agent/volume/client.h"
#include "common/stats.h"

struct device;

enum device_use {
    DEVICE_MOUNT,   /* the LUN must hold a file system */
    DEVICE_ATTACH,  /* it may hold anything */
    DEVICE_INSPECT, /* as for a mount, but nothing is locked or written */
};

/* Logs in and finds the region. It forks, so call it before any thread starts. */
int device_open(const struct options *options, struct stats *stats, enum device_use use,
                struct device **device, struct error *error);

/* For a restart. The second stands for device_open() and device_attach(); after a failure, exit. */
void device_offer(const struct device *device, struct parcel *offer);
int device_inherit(const struct options *options, struct stats *stats, struct parcel *offer,
                   struct device **device, struct error *error);

/* Puts the loop device over the region. */
int device_attach(struct device *device, struct error *error);

/* Without a mount: has each reconnect check the UUID of whatever the region holds (rule 9). */
void device_note_identity(struct device *device);

/* NULL for a NULL device, which stands for a directory as the source. */
struct volume_client *device_volume(const struct device *device);
const struct region *device_region(const struct device *device);
const struct loop *device_loop(const struct device *device);
struct lun_file device_lun(const struct device *device);

/* Makes the kernel's cache of the device durable, for users other than a file system of ours. */
int device_flush(struct device *device);

/* Follows a LUN or a partition that has grown. */
int device_grow(struct device *device, struct error *error);

/* Whether no file system, and no program like mkfs, holds the device any more within the time. */
bool device_becomes_idle(const struct device *device, unsigned wait_ms);

/* Frees the loop device, or keeps it and returns -EBUSY if a program has it open. */
int device_detach(struct device *device, struct error *error);

/* Ends the volume, in use or not, and frees the device. An error: something is not durable. */
int device_close(struct device *device, struct error *error);
