/* Judging what `bassd --check` has found. */
#pragma once

#include "agent/control/protocol.h"

/* A failure that an inspection gets past and a mount would not, or NULL. The caller frees it. */
char *check_find_obstacle(json_object *report);
