/* The table of nodes, as a restart hands it over. Neither call touches the lower file system. */
#pragma once

#include "agent/handover/parcel.h"
#include "fuse/overlay/nodes.h"

/* No request may be under way, and nothing held. */
void saved_nodes_put(struct nodes *table, struct parcel *parcel);

/*
 * Fills a new table. The array that this returns keeps every node, and its descriptor.
 * Free it once what is open has been restored.
 */
GArray *saved_nodes_take(struct nodes *table, struct flusher *flusher, struct parcel *parcel);
