/* What goes wrong with one way to the host. With a lone path, most of these do nothing. */
#pragma once

#include "tests/sim/run.h"

void kill_path(struct run *run);
void silence_path(struct run *run);
void change_port_states(struct run *run);
void lead_path_to_clone(struct run *run);

/* These start from a volume that is well, and fail the run unless it does as the manual says. */
void demand_failover(struct run *run);
void demand_no_failover(struct run *run);
