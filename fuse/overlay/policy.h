/* Which files are worth absorbing. Any thread may ask. */
#pragma once

#include "agent/config/options.h"
#include "agent/history/history.h"
#include "fuse/overlay/nodes.h"

/* What a read or write through the overlay costs more than one in passthrough. */
#define POLICY_REQUEST_US 12

struct policy;

/* `options` must outlive the policy. */
struct policy *policy_new(const struct options *options);
void policy_free(struct policy *policy);

struct verdict {
    bool absorb;
    const char *reason; /* static text, for the operator */
};

/* What an open itself says of a file, before anything that was learned. */
struct impression {
    enum opening opening;
    const char *reason;
};

/* For an open with these flags of a node that is in use, and has this size. */
struct impression policy_look(struct node *node, int flags, uint64_t size);

/* `gain_us` is as history_gain_us() gives it. */
struct verdict policy_judge(const struct policy *policy, struct node *node, int flags,
                            struct impression impression, int32_t gain_us);

/* Whether so many writes have cost as requests what the file's pages would cost to fetch again. */
bool policy_pays_to_drop_cache(struct node *node, uint64_t writes);

/* A glob for absorb= that matches this path from the mount's root. For the caller to g_free(). */
char *policy_glob_for(const char *path);
