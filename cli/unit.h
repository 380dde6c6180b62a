/* Handing a new volume to systemd. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* Whether systemd runs, and its units read the same directory of configurations as we do. */
bool units_are_in_use(void);
bool units_start_at_boot(void);

/* Starting it would succeed, and do nothing. */
int unit_refuse_active(const char *name, struct error *error);

/* Returns once bass@NAME.service is ready. After a failure it is stopped, and not tried again. */
int unit_start(const char *name, const struct options *options, struct error *error);
