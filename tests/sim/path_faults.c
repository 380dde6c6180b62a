#include "tests/sim/path_faults.h"

/* What the manual promises. */
#define FAILOVER_US (5 * US_PER_SECOND)

/* Two checks of each path. */
#define SETTLING_US (3 * US_PER_SECOND)

static uint64_t for_a_while(void)
{
    return world_now_us + random_scale(one_in(4) ? 20 * US_PER_SECOND : US_PER_SECOND);
}

static struct portal *any_portal(struct host *host)
{
    return &host->portals.each[random_below(host->portals.count)];
}

static void cut_if_in_use(struct host *host, const struct portal *portal)
{
    if (portal == host_portal(host))
        host_cut_connection(host);
}

static void silence(struct portal *portal, uint64_t until_us)
{
    if (!portal_is_silent(portal))
        portal->silent_since_us = world_now_us;
    portal->silent_until_us = until_us;
}

void kill_path(struct run *run)
{
    struct portal *portal = any_portal(&run->host);
    portal->dead_until_us = for_a_while();
    cut_if_in_use(&run->host, portal);
}

void silence_path(struct run *run)
{
    silence(any_portal(&run->host), for_a_while());
}

void change_port_states(struct run *run)
{
    struct portal *portal = any_portal(&run->host);
    if (one_in(2)) {
        portal->preference = PREFERENCE_OPTIMIZED;
        any_portal(&run->host)->preference = PREFERENCE_NOT_OPTIMIZED;
    } else if (one_in(2)) {
        portal->transition_until_us = for_a_while();
    } else {
        portal->standby_until_us = for_a_while();
        cut_if_in_use(&run->host, portal);
    }
}

/* Returns a path that is ready beside the one in use, or -1. Nothing else is then about to fail. */
static int settle(struct run *run)
{
    struct host *host = &run->host;
    if (host->portals.count == 1 || !one_in(8))
        return -1;
    portals_repair(&host->portals);
    for (unsigned path = 0; path < host->portals.count; path++)
        host->portals.each[path].preference = PREFERENCE_NONE;
    host->unreachable_until_us = host->mailbox_hung_until_us = 0;
    host->loses_next_answer = false;
    run_for(run, SETTLING_US);
    uint64_t reconnects = run->stats.reconnects;
    run_for(run, SETTLING_US);
    if (run->stats.features.target.state != FEATURE_ON || run->stats.reconnects != reconnects)
        return -1;
    for (unsigned path = 0; path < host->portals.count; path++)
        if (run->stats.paths[path].state == PATH_READY)
            return (int)path;
    return -1;
}

/*
 * The clone is told by its lack of a reservation that stands: as another path shows, or as the
 * connection has shown before the target lost it.
 */
void lead_path_to_clone(struct run *run)
{
    struct host *host = &run->host;
    int path = settle(run);
    if (path < 0)
        return;
    host->portals.each[path].has_clone = true;
    if (one_in(2)) {
        host_portal(host)->standby_until_us = world_now_us + SETTLING_US;
        host_cut_connection(host);
    } else {
        run_for(run, SETTLING_US);
        host_cut_power(host);
        host_portal(host)->dead_until_us = for_a_while();
    }
    workload_submit_change(&run->workload);
    run_for(run, SETTLING_US);
    host->portals.each[path].has_clone = false;
}

void demand_failover(struct run *run)
{
    struct host *host = &run->host;
    if (settle(run) < 0)
        return;
    unsigned old_path = host->portals.in_use;
    workload_submit_change(&run->workload);
    workload_submit_flush(&run->workload);
    run_for(run, random_scale(4 * host->max_delay_us));
    if (host->portals.in_use != old_path)
        return;
    silence(host_portal(host), world_now_us + 2 * FAILOVER_US);
    run_for(run, FAILOVER_US);
    if (host->portals.in_use == old_path)
        world_fail("a silent path is still in use after 5 s");
}

void demand_no_failover(struct run *run)
{
    struct host *host = &run->host;
    if (settle(run) < 0)
        return;
    uint64_t failovers = run->stats.failovers;
    host->mailbox_hung_until_us = world_now_us + 2 * FAILOVER_US;
    run_for(run, 2 * FAILOVER_US);
    if (run->stats.failovers != failovers)
        world_fail("a hung bass-target was taken for a silent path");
}
