/* The options of a restart: those that the mount runs with, and what the operator has asked for. */
#pragma once

#include "agent/handover/parcel.h"
#include "agent/instance.h"

void inherited_options_offer(const struct instance_config *config,
                             const struct restart_request *request, struct parcel *offer);

/*
 * Fills in the config's options as they are wanted, with paths still to be resolved, and its
 * `attach` and `option_list`. It enters the operator's working directory if those need it.
 */
int inherited_options_take(struct parcel *offer, struct instance_config *config,
                           struct options *running, struct error *error);
