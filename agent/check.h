/* Would this mount, and with which fast paths? Nothing is locked, written or mounted. */
#pragma once

#include "agent/config/options.h"
#include "agent/control/protocol.h"
#include "common/stats.h"

/* Whether a mount could go at this resolved path. */
int check_mountpoint(const char *path, struct error *error);

/* What a mount would find. The result lists `warnings`, with those that this call adds. */
int check_volume(const struct options *options, struct stats *stats, GPtrArray *warnings,
                 json_object **result, struct error *error);
