/* `bassd --inherit`: the new process of a restart. */
#pragma once

#include "agent/instance.h"

/* Fills in the config from what the old bassd offers, and serves its mount. Returns the exit
 * status. */
int inherit_main(struct instance_config *config);
