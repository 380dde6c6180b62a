/*
 * The run directory. For each mount it holds a lock that its bassd keeps, the control socket, and
 * a record that outlives a killed bassd. The names come from the mount point's path alone.
 */
#pragma once

#include <glib.h>
#include <limits.h>
#include <stdbool.h>
#include <sys/un.h>

#include "agent/control/process.h"
#include "agent/handover/parcel.h"
#include "agent/mount/loop.h"
#include "common/error.h"

struct record {
    char mountpoint[PATH_MAX]; /* or the device, for an attached LUN */
    char source[PATH_MAX];
    char fs_type[32];
    char overlay_directories[1024]; /* with colons between them; empty without overlay=DIR */
    dev_t source_device; /* of a directory; 0 for a LUN, and from version 0.1.0 as first released */
    struct process main, volume;
    struct loop_id loop;
    unsigned usual_request_kib;
    bool frozen;
};

/* One mount point's place in the run directory. */
struct slot {
    int directory_fd;
    int lock_fd; /* negative unless we hold the lock */
    char key[33];
};

#define SLOT_NONE ((struct slot){.directory_fd = -1, .lock_fd = -1})
#define AUTO_SLOT __attribute__((cleanup(slot_close)))

const char *run_directory(void);

/* Makes the run directory if need be. Only root gets in. */
int slot_open(const char *mountpoint, struct slot *slot, struct error *error);
void slot_close(struct slot *slot);

/* Does not wait. Returns -EBUSY, or another negative errno. */
int slot_lock(struct slot *slot, struct error *error);
bool slot_is_locked(const struct slot *slot);

/* For a restart: both processes have the lock, until one of them exits. */
void slot_offer(const struct slot *slot, struct parcel *offer);
struct slot slot_inherit(struct parcel *offer);

/* Removes the socket and the record. Needs the lock. */
void slot_clear(const struct slot *slot);

struct sockaddr_un slot_address(const struct slot *slot);

bool slot_read(const struct slot *slot, struct record *record);
int slot_write(const struct slot *slot, const struct record *record, struct error *error);

/* Every struct record, of live and dead mounts alike, sorted by mount point. */
int registry_list(GPtrArray **records, struct error *error);
