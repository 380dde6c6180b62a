/* Logging in: to each address of the host in turn, and on to wherever the target redirects. */
#pragma once

#include "agent/config/options.h"
#include "agent/transport/iscsi/portal.h"
#include "agent/transport/iscsi/session.h"
#include "common/error.h"

/* The part of a login's `id` that becomes the session's ISID. */
#define LOGIN_ISID_BITS ((UINT64_C(1) << 40) - 1)

/*
 * Takes a few seconds for each address at most. Sessions with the same `id` replace each other at
 * the target. Updates the portal of `home`. -ENXIO if the host knows no such target, and -EACCES if
 * it does not let us in.
 */
int login(const struct options *options, const char *portal, uint64_t id, struct home *home,
          struct session **session, struct error *error);

struct listed_target {
    char *name;
    GPtrArray *portals; /* as the option `portal` has them, and sorted */
};

/* The targets that the source's host shows us, sorted by name. */
int login_list_targets(const struct options *options, GPtrArray **targets, struct error *error);
