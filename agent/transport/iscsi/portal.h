#pragma once

#include "agent/config/options.h"
#include "common/error.h"

/* The address that last took a login, or that the target has moved to for good. Starts zeroed. */
struct home {
    char portal[PORTAL_SIZE];
    bool has_failed; /* the session there was of no use, so the others get their turn */
};

/*
 * The addresses of HOST[:PORT][,TAG], each as a portal in numbers, in the resolver's order. With a
 * home, the list is rotated to start with it, or after it if it has failed.
 */
int portal_resolve(const char *portal, const struct home *home, char ***addresses,
                   struct error *error);
