#include "tests/sim/portals.h"

#define SILENCE_LIMIT_US (2 * US_PER_SECOND)

enum path_state portal_state(const struct portal *portal)
{
    if (world_now_us < portal->dead_until_us || portal_is_silent(portal))
        return PATH_DOWN;
    if (world_now_us < portal->standby_until_us)
        return PATH_STANDBY;
    return world_now_us < portal->transition_until_us ? PATH_TRANSITIONING : PATH_READY;
}

void portals_start_check(struct portals *portals, unsigned path, uint64_t answer_us)
{
    struct portal *portal = &portals->each[path];
    if (portals->count == 1 || path >= portals->count || portal->check_due_us)
        world_fail("path %u is checked out of turn", path);
    portal->check_due_us = portal_is_silent(portal) ? world_now_us + SILENCE_LIMIT_US : answer_us;
}

uint64_t portals_next_us(const struct portals *portals)
{
    uint64_t next_us = UINT64_MAX;
    for (unsigned path = 0; path < portals->count; path++)
        next_us = MIN(next_us, portals->each[path].check_due_us ?: UINT64_MAX);
    return next_us;
}

bool portals_next_finding(struct portals *portals, bool is_reachable, bool is_reserved,
                          struct path_finding *finding)
{
    for (unsigned path = 0; path < portals->count; path++) {
        struct portal *portal = &portals->each[path];
        if (!portal->check_due_us || world_now_us < portal->check_due_us)
            continue;
        portal->check_due_us = 0;
        *finding = (struct path_finding){
            .path = path,
            .state = is_reachable ? portal_state(portal) : PATH_DOWN,
            .problem = {"a simulated fault"},
        };
        if (finding->state == PATH_READY)
            finding->preference = portal->preference;
        if (finding->state == PATH_READY || finding->state == PATH_STANDBY)
            finding->reservation =
                is_reserved && !portal->has_clone ? RESERVATION_SHOWN : RESERVATION_MISSING;
        return true;
    }
    return false;
}

void portals_repair(struct portals *portals)
{
    for (struct portal *portal = portals->each; portal < portals->each + portals->count; portal++)
        portal->dead_until_us = portal->silent_until_us = portal->standby_until_us =
            portal->transition_until_us = 0;
}
