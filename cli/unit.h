/* Handing a new volume to systemd. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* Whether systemd runs, and its units read the same directory of configurations as we do. */
bool units_are_in_use(void);

/* Returns once bass@NAME.service is ready. After a failure it is stopped, and not tried again. */
int unit_start(const char *name, const struct options *options, struct error *error);
