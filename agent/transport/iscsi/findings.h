/* What a look along a path means for a mount that is under way. No I/O. */
#pragma once

#include "agent/transport/iscsi/lookout.h"

/* `key` is that of the mount's reservation, or 0 if it has none. */
struct path_finding finding_of(unsigned path, const struct sighting *seen, uint64_t name_hash,
                               uint64_t key);
