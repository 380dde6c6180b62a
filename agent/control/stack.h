/*
 * What has been stacked on a LUN with a stable name: mappings such as LUKS and LVM, the file
 * systems on those, and overlays on their directories. Nobody else takes all of it down in order.
 * systemd knows nothing of what lies under a logical volume, and nothing deactivates one.
 */
#pragma once

#include "agent/control/registry.h"

enum stack_manner {
    STACK_ORDERLY, /* systemd first stops the services that need the file systems */
    STACK_AT_ONCE, /* they are flushed, and taken from their users */
    STACK_DEAD,    /* as STACK_ORDERLY, but the device can store nothing any more */
};

/* Whether the record is of a LUN that is attached under a stable name. */
bool record_has_device_name(const struct record *record);

/* From the top down, and stopping at nothing. An error: something may not be durable. */
int stack_take_down(const struct record *record, enum stack_manner manner, struct error *error);

/* After that, once the loop device is free, so that the stack can come back on the next one. */
void stack_note_device_freed(const struct record *record);
