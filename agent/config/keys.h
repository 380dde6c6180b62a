/* The options one at a time, for both the -o list and the configuration file. No I/O. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"
#include "common/util.h"

#define MEMORY_MOST (MIB * MIB)

/* The defaults, with no source and no mount point. */
void options_init(struct options *options);

/* The key in lower case with hyphens between its words. The caller frees it. */
char *option_key_normalize(const char *key);

/* Whether a normalized key is an option, or a secret that options_set() refuses by name. */
bool option_key_is_known(const char *key);

/* Whether the values of a key that is given again add up. Any other replaces the earlier one. */
bool option_key_adds_up(const char *key);

/* Takes a normalized key; `value` is NULL for a bare word. */
int options_set(struct options *options, const char *key, const char *value, struct error *error);
