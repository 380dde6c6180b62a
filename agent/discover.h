#pragma once

#include "agent/config/options.h"
#include "agent/control/protocol.h"
#include "common/stats.h"

/* Lists the LUNs of the source's host. It changes the options. */
int discover_luns(struct options *options, struct stats *stats, json_object **result,
                  struct error *error);
