/* Which files are worth absorbing. */
#pragma once

#include "fuse/overlay/state.h"

struct verdict {
    bool absorb;
    const char *reason; /* static text, for the operator */
};

/* For an open with these flags of a node that is in use, and has this size. */
struct verdict policy_judge(const struct overlay *overlay, struct node *node, int flags,
                            uint64_t size);
