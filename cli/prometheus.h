#pragma once

#include "agent/control/protocol.h"

/*
 * Prints Prometheus's text format. `mounts` is an array of statuses; those whose bassd answered
 * have its statistics as the member "stats".
 */
void print_prometheus(json_object *mounts);
