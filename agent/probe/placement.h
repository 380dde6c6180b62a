/* Chooses the directories on which an overlay gains more than it costs. Does no I/O. */
#pragma once

#include "agent/probe/costs.h"

struct placement {
    /* Of paths from the file system's root, each ending in a slash; "" alone for all of it. */
    GPtrArray *directories;
    struct overlay_balance balance;
    struct overlay_balance whole_balance; /* of an overlay on everything */
};

/* The caller frees the array. */
struct placement placement_choose(const struct observation *observation);

/* Whether a file is overlaid, by its path from the file system's root. */
bool placement_covers(const struct placement *placement, const char *path);

/* The directories as the value of overlay=. The caller frees it. */
char *placement_list(const struct placement *placement);
