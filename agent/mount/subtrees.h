/*
 * The mounts of overlay=DIR[:DIR...]: the file system itself at the mount point, and on each of
 * the directories a bind mount of the same directory of the one overlay.
 */
#pragma once

#include <glib.h>
#include <sys/types.h>

#include "agent/mount/lower.h"

/*
 * Makes sure that each is a directory with no symbolic link on the way. On an empty file system it
 * makes them, and appends a warning. Nobody else may be able to reach the file system yet.
 */
int subtrees_prepare(const struct lower *lower, char **directories, GPtrArray *warnings,
                     struct error *error);

/*
 * Attaches all the mounts in one step, so that no program sees a directory without its overlay.
 * The first two are paths of mounts that are attached nowhere, and are used up. This sends the
 * overlay requests.
 */
int subtrees_attach(const char *lower, const char *overlay, char **directories,
                    const char *mountpoint, struct error *error);

/* The rest only look at a mount table. */

struct subtrees {
    char **directories;
    dev_t lower, overlay; /* the second is 0 once the overlay has ended */
};

/* Says how a directory can be reached without its overlay, for g_free(). NULL if none can. */
char *subtrees_find_exposure(const struct subtrees *subtrees, const GPtrArray *table);
