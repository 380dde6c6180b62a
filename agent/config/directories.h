/* The list of overlay=DIR[:DIR...]. Does no I/O. */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* Takes the value of `overlay`: a switch, or directories as they are typed. */
int overlay_option_set(struct options *options, const char *value, struct error *error);

/* Takes the mount point off the directories that were given with it in front. */
void overlay_option_strip(struct options *options, const char *mountpoint);

/* The paths from the root, with no slash at either end and none within another. Free with
 * g_strfreev(). */
char **overlay_option_directories(const struct options *options);
