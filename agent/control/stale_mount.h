/* Clearing what a killed bassd leaves: a mount, a loop device, a frozen file system, a record. */
#pragma once

#include <stdbool.h>

#include "agent/control/registry.h"

/* Whether the overlay mounted there has lost its daemon. Never hangs. */
bool overlay_is_dead(const char *mountpoint);

/*
 * Takes the slot's lock, once a dying bassd has let go of it, and clears a stale mount. Returns 1
 * if there was one, and -EBUSY if a live bassd has the mount point.
 */
int stale_mount_clear(const char *mountpoint, struct slot *slot, struct error *error);
