/* Clearing what a killed bassd leaves: a mount, a loop device, a frozen file system, a record. */
#pragma once

#include <stdbool.h>

#include "agent/control/registry.h"

/* Whether the overlay mounted there has lost its daemon. Never hangs. */
bool overlay_is_dead(const char *mountpoint);

/*
 * Takes the slot's lock, once a dying bassd has let go of it, and clears the remains. Returns 1 if
 * there were any, and -EBUSY if a live bassd has the mount point.
 */
int remains_clear(const char *mountpoint, struct slot *slot, struct error *error);
