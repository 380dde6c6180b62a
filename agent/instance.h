/*
 * One mount, or one attached LUN. This is where bassd's parts are made, joined and taken down.
 * Each calls only those that are listed after it:
 *
 *   serve, commands   the main thread's loop, and the requests that do I/O
 *   restart           handing all of the rest to a new bassd
 *   status            the answers of the control thread
 *   quiesce           the snapshots that Ceph asks to be ready for
 *   freeze, remount   snapshots, and following `mount -o remount`
 *   visible           the overlay, or with overlay=off the file system at the mount point
 *   file_system       the lower ext4 or XFS
 *   watchdog          the volume process's death or silence
 *   device            the volume process and the loop device
 */
#pragma once

#include "agent/config/options.h"
#include "agent/control/protocol.h"
#include "agent/handover/parcel.h"
#include "common/stats.h"

struct instance;

/* All of it must outlive the instance. Starting completes the options and adds warnings. */
struct instance_config {
    struct options *options;
    const char *option_list; /* as given to -o, or NULL */
    bool attach;             /* present the LUN as a block device, and mount nothing */
    struct stats *stats;
    GPtrArray *warnings;

    /* For a restart. */
    const struct options *options_at_start; /* resolved, but not yet completed by starting */
    unsigned process_warnings;              /* the first so many are not about the mount */
    uint64_t started_us;
};

/* Returns once the mount is usable. A failure leaves nothing behind. */
int instance_start(const struct instance_config *config, struct instance **instance,
                   struct error *error);

/*
 * In place of that, takes the mount over from the bassd at the other end of the socket: see
 * restart.h. After a failure, tell that one and exit, since nothing may be taken down.
 */
int instance_inherit(const struct instance_config *config, struct parcel *offer, int socket_fd,
                     struct instance **instance, struct error *error);

json_object *instance_status(const struct instance *instance);

/* Runs until the mount ends, then stops and frees it. Returns the exit status. */
int instance_serve(struct instance *instance, int signal_fd);

/* Takes everything down, busy or not, and frees it. An error: something may not be durable. */
int instance_stop(struct instance *instance, struct error *error);
