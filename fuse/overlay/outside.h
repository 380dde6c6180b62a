/*
 * With overlay=DIR a file can also be changed outside of the overlay: through another link, even a
 * deleted one that is still open, or through a bind mount. The kernel above us would go on trusting
 * its cache, and would append at the end that it knows. Without overlay=DIR, these do nothing.
 */
#pragma once

#include "fuse/overlay/state.h"

/* For a node in use: the kernel knows the file as it is now, from a lookup or its own change. */
void outside_note_known(const struct overlay *overlay, struct node *node,
                        const struct stat *status);

/* The same, as a writer closes the file. */
void outside_note_written(const struct overlay *overlay, struct node *node);

/*
 * Before an open. If the file has changed since, has the kernel drop its cache. If its size has,
 * returns -ESTALE, on which the kernel fetches the attributes and opens again; that then succeeds.
 */
int outside_check(struct overlay *overlay, struct node *node);

/*
 * Why the file may change outside, or NULL. A first open finds out anew. Called with the node's
 * lock, and never while bytes are held, since it would end their lease.
 */
const char *outside_find_sharing(struct overlay *overlay, struct node *node);
