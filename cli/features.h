#pragma once

#include "agent/control/protocol.h"

/* The "features" and "warnings" of a status or a check, as a table. */
void print_features(json_object *report);
