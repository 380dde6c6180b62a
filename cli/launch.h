#pragma once

#include "agent/config/load.h"
#include "agent/control/protocol.h"

/*
 * Starts bassd in the background, with `mode` as a further argument unless NULL, and waits for
 * its first reply. `lists` are the -o arguments. Prints any error, and returns the exit status.
 */
int launch_daemon(struct invocation invocation, char **lists, const char *mode,
                  json_object **reply);
