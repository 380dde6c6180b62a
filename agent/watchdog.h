/*
 * A thread that watches the volume process, whatever the main thread is waiting for. If that dies,
 * it ends bassd. While it is stopped or stuck, the feature `volume` has failed.
 */
#pragma once

#include "agent/device.h"

struct watchdog;

/* `fs_type` is that of our file system on the device, or empty. All must outlive the watchdog. */
int watchdog_start(const struct device *device, const char *mountpoint, const char *fs_type,
                   struct stats *stats, struct watchdog **watchdog, struct error *error);

/* Call it before the volume is asked to end. Takes NULL too. */
void watchdog_stop(struct watchdog *watchdog);
