/* Options as a whole. No I/O. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/*
 * Applies a list as given to -o or in fstab. After fs-options=, words that are not ours belong to
 * the file system as well, so that its commas need no quotes.
 */
int options_parse_list(const char *list, struct options *options, struct error *error);

/* Refuses options that contradict each other or the source. `ro` in fs-options sets read_only. */
int options_validate(struct options *options, struct error *error);

/* Refuses a cache-size whose index `memory` has no room for, and names values that would do. */
int options_check_memory(const struct options *options, struct error *error);
