/* Which of the overlay's fast paths these options and this kernel allow, for `status`. */
#pragma once

#include "agent/config/options.h"
#include "common/stats.h"
#include "fuse/overlay/kernel.h"

/* Sets the features absorb, passthrough, patch and syncfs. */
void fast_paths_report(const struct options *options, struct stats *stats,
                       const struct kernel *kernel, bool on_block_device);

/* NULL if programs can have rings. */
const char *fast_paths_why_no_rings(const struct options *options);
