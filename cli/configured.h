/* The volumes that should be mounted: those that bass.service or `mount -a` would mount. */
#pragma once

#include <glib.h>

#define USUAL_CONFIG_DIRECTORY "/etc/bass"

const char *config_directory(void);

/*
 * Their mount points or device names, resolved, each once. A configuration file in which none can
 * be found is listed under its own path, since its volume cannot be mounted either.
 */
GPtrArray *configured_mountpoints(void);
