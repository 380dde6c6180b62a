#pragma once

#include "common/error.h"

/*
 * The addresses of HOST[:PORT][,TAG], each as a portal in numbers, in the resolver's order. They
 * follow `preferred`, if there is one; it alone is returned while the name does not resolve.
 */
int portal_resolve(const char *portal, const char *preferred, char ***addresses,
                   struct error *error);
