#pragma once

#include "agent/config/options.h"
#include "agent/iscsi/session.h"
#include "common/error.h"

/* The part of a login's `id` that becomes the session's ISID. */
#define LOGIN_ISID_BITS ((UINT64_C(1) << 40) - 1)

/* Takes a few seconds at most. Sessions with the same `id` replace each other at the target. */
int login(const struct options *options, uint64_t id, struct session **session,
          struct error *error);
