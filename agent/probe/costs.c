#include "agent/probe/costs.h"

#include "agent/probe/model.h"

struct overlay_balance overlay_balance_of(const struct activity *activity)
{
    return (struct overlay_balance){
        .spared_writes =
            less(activity->blocked_writes + activity->waits_avoided, activity->read_back),
        .prefetched_reads = activity->serial_reads,
        .fuse_requests =
            activity->opens * REQUESTS_PER_OPEN + activity->creates * REQUESTS_PER_CREATE +
            activity->removes * REQUESTS_PER_REMOVE +
            activity->listed_bytes / ENTRY_BYTES * REQUESTS_PER_ENTRY +
            (activity->writes + activity->mapped_writes) * REQUESTS_PER_WRITE +
            activity->cold_reads * REQUESTS_PER_COLD_READ + activity->syncs * REQUESTS_PER_SYNC,
    };
}

double overlay_gain_us(const struct overlay_balance *balance, double round_trip_us)
{
    return round_trips_saved(balance) * round_trip_us -
           balance->fuse_requests * FUSE_REQUEST_US * FUSE_MARGIN;
}

/* The lower bound of a bucket, so that small changes in the times change nothing. */
double round_trip_us(const struct observation *observation)
{
    const __u64 *reads = observation->totals.read_times;
    uint64_t all = 0;
    for (int i = 0; i < READ_TIME_BUCKETS; i++)
        all += reads[i];
    if (all < LEAST_TIMED_READS)
        return LEAST_ROUND_TRIP_US;

    int bucket = 0;
    for (uint64_t quick = reads[0]; share(quick, all) < QUICK_READ_SHARE; quick += reads[bucket])
        bucket++;
    return bucket ? SHORTEST_READ_US << (bucket - 1) : LEAST_ROUND_TRIP_US;
}

static uint64_t plain_round_trips(const struct activity *all)
{
    return all->blocked_writes + all->waits_avoided + all->cold_reads +
           all->syncs * ROUND_TRIPS_PER_PLAIN_SYNC;
}

uint64_t least_round_trips(const struct activity *all)
{
    return MAX(LEAST_ROUND_TRIPS, plain_round_trips(all) * LEAST_OVERLAY_SHARE);
}

bool syncs_matter(const struct activity *all)
{
    uint64_t saved = all->syncs * (ROUND_TRIPS_PER_PLAIN_SYNC - ROUND_TRIPS_PER_MAILBOX_SYNC);
    return all->syncs >= LEAST_ROUND_TRIPS &&
           share(saved, plain_round_trips(all)) >= LEAST_SYNC_SHARE;
}

bool cache_matters(const struct observation *observation, uint64_t hits)
{
    uint64_t round_trips =
        observation->caches.reads + observation->totals.all.syncs * ROUND_TRIPS_PER_PLAIN_SYNC;
    return hits >= LEAST_ROUND_TRIPS && share(hits, round_trips) >= LEAST_CACHE_SHARE;
}

uint64_t cache_saved_ns(const struct observation *observation, uint64_t hits)
{
    const struct activity *all = &observation->totals.all;
    return (all->cold_read_ns + all->blocked_ns) * share(hits, observation->caches.reads);
}
