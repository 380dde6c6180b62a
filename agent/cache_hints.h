/* Passes the extents of `bassctl cache` to the volume. Errors are those of its client. */
#pragma once

#include "agent/control/protocol.h"
#include "agent/volume/client.h"

/* Fetches many at a time. After a failure, any of the others may be kept. */
int cache_hints_keep(struct volume_client *volume, const struct request_extents *extents);

int cache_hints_drop(struct volume_client *volume, const struct request_extents *extents);
