/* The volumes that should be mounted: those that bass.service or `mount -a` would mount. */
#pragma once

#include <glib.h>

#include "agent/config/options.h"

#define USUAL_CONFIG_DIRECTORY "/etc/bass"

const char *config_directory(void);

/*
 * Their mount points or device names, resolved, each once. A configuration file in which none can
 * be found is listed under its own path, since its volume cannot be mounted either.
 */
GPtrArray *configured_mountpoints(bool with_all_of_fstab);

/* The file that already names this LUN, for g_free(); or NULL. */
char *configured_find_lun(const struct source *source);
