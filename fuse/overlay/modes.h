/*
 * How a regular file is served. The first open chooses the node's mode and later ones join it,
 * since the kernel allows no mix with passthrough. Only forwarding may turn into absorbing
 * meanwhile.
 */
#pragma once

#include "fuse/overlay/open_files.h"
#include "fuse/overlay/state.h"

/*
 * Counts a new open of a file with this size and number, and sets its `direct_io` and `mappable`.
 * Returns the reply but for its handle. Needs the node's lock.
 */
struct open_reply modes_join(struct overlay *overlay, struct open_file *file, int flags,
                             const struct statx *status);

/* Counts an open that a restart has handed over, in the mode that its node has. Takes the lock. */
void modes_rejoin(struct overlay *overlay, const struct open_file *file);

/* Undoes either, but for the node's `writing_opens` and `mappable_opens`. Needs the node's lock. */
void modes_leave(struct overlay *overlay, const struct open_file *file);

/* Whether the file does not absorb, and yet we do the I/O of some open of it. Needs no lock. */
bool modes_is_forwarded(const struct node *node);
