/* The ways to the simulated host, and what checks of them find. */
#pragma once

#include "agent/transport/path.h"
#include "tests/sim/world.h"

struct portal {
    /* For the faults to set. */
    uint64_t dead_until_us, silent_since_us, silent_until_us;
    uint64_t standby_until_us, transition_until_us;
    enum path_preference preference;
    bool has_clone; /* which lacks nothing but the reservation */

    uint64_t check_due_us; /* 0 unless one is under way */
};

struct portals {
    unsigned count, in_use;
    struct portal each[3];
};

static inline bool portal_is_silent(const struct portal *portal)
{
    return world_now_us < portal->silent_until_us;
}

enum path_state portal_state(const struct portal *portal);

void portals_start_check(struct portals *portals, unsigned path, uint64_t answer_us);
uint64_t portals_next_us(const struct portals *portals);

/* Of a check that has ended by now. The two flags are about the host behind all portals. */
bool portals_next_finding(struct portals *portals, bool is_reachable, bool is_reserved,
                          struct path_finding *finding);

/* Ends the faults that would pass by themselves. */
void portals_repair(struct portals *portals);
