/* A command line's options as a configuration file. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* `options` were loaded with `list`. The caller frees the text. */
int config_text(const struct options *options, const char *list, char **text, struct error *error);
