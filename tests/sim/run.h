/* One life of a volume: its event loop on the simulated clock, with a check after each turn. */
#pragma once

#include "tests/sim/host.h"
#include "tests/sim/local_disk.h"
#include "tests/sim/workload.h"

struct run {
    struct options options;
    struct stats stats;
    struct channel channel;
    struct host host;
    struct local_disk local_disk;
    struct workload workload;

    uint64_t crash_states;
    uint64_t checked_changes; /* of the disk and the model together, when last checked */
};

/* Chooses a configuration by the dice, and starts the volume. */
void run_begin(struct run *run);

void run_for(struct run *run, uint64_t duration_us);

/* Until every request has been answered. That must happen. */
void run_until_answered(struct run *run);

/* Until nothing is on its way to the host or back. */
void run_until_idle(struct run *run);

/* Ends the volume, as an unmount does. Unless it `may_fail`, all must then be durable. */
void run_end(struct run *run, bool may_fail);
