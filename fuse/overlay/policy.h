/* Which files are worth absorbing. Any thread may ask. */
#pragma once

#include "agent/config/options.h"
#include "fuse/overlay/nodes.h"

struct policy;

/* `options` must outlive the policy. */
struct policy *policy_new(const struct options *options);
void policy_free(struct policy *policy);

struct verdict {
    bool absorb;
    const char *reason; /* static text, for the operator */
};

/* For an open with these flags of a node that is in use, and has this size. */
struct verdict policy_judge(const struct policy *policy, struct node *node, int flags,
                            uint64_t size);
