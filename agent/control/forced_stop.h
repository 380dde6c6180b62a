/* Ending a mount that may be busy, without waiting for ever for one that is stuck. */
#pragma once

#include "agent/control/registry.h"

/* Waits for as long as data moves. Gives -ETIMEDOUT once none has for `stuck_us`. */
int forced_stop(const char *mountpoint, const struct slot *slot, uint64_t stuck_us,
                struct error *error);
