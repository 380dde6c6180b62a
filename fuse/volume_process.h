#pragma once

#include "agent/config/options.h"
#include "agent/volume/client.h"
#include "common/error.h"
#include "common/stats.h"

enum volume_purpose {
    VOLUME_SERVE,   /* take the local lock and the reservation */
    VOLUME_INSPECT, /* take neither and write nothing; the features say what was found */
};

/*
 * Forks the volume process and returns once it has logged in and serves the LUN's file, which is
 * mounted nowhere. It sets the features target, reservation, mailbox, barriers, bpf, diff and
 * compress. The mailbox stays pending until the first write that changes the LUN.
 *
 * Call it before any other thread exists, from a thread that lives until volume_stop(): when that
 * thread dies, the volume flushes for a bounded time and exits. It ignores SIGINT and SIGTERM, and
 * keeps no inherited descriptor but standard error.
 */
int volume_start(const struct options *options, enum volume_purpose purpose, struct stats *stats,
                 struct volume_client **client, struct error *error);

/*
 * The same for a restart. It returns once the new process is prepared: that logs in when the old
 * one has paused, and serves when the old one has retired. After a failure, exit.
 */
int volume_inherit(const struct options *options, struct stats *stats, struct parcel *offer,
                   struct volume_client **client, struct error *error);
