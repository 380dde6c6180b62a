/* A directory as the source. */
#pragma once

#include <glib.h>

#include "agent/mount/lower.h"
#include "common/error.h"

/* Opens it, if it is on ext4 or XFS, and says which. Returns the descriptor. */
int directory_open(const char *path, const char **type, struct error *error);

/* Keeps any other BASS mount off the directory for as long as the descriptor is open. */
int directory_lock(int directory_fd, const char *path, struct error *error);

/*
 * Makes a private mount of the directory alone, in which no other mount can appear: least of all
 * the overlay, which would then wait for itself. It keeps the restrictions of the original.
 */
int directory_clone(int directory_fd, const char *fs_options, bool read_only, struct lower *lower,
                    struct error *error);

/* Appends, as strings, what the operator should know about how the directory is mounted. */
void directory_add_warnings(int directory_fd, const char *path, GPtrArray *warnings);
