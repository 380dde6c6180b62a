/*
 * The cost model behind the probe's advice. It multiplies counts by fixed costs, because the times
 * that programs see grow with the machine's load, and the advice must not.
 */
#pragma once

#include "agent/probe/observation.h"

/* What an overlay would do for some activity. Each spared write or read is one round trip. */
struct overlay_balance {
    uint64_t spared_writes;
    uint64_t prefetched_reads;
    uint64_t fuse_requests;
};

struct overlay_balance overlay_balance_of(const struct activity *activity);

/* The time that the overlay saves, less what it costs and a margin. It may be negative. */
double overlay_gain_us(const struct overlay_balance *balance, double round_trip_us);

static inline uint64_t round_trips_saved(const struct overlay_balance *balance)
{
    return balance->spared_writes + balance->prefetched_reads;
}

double round_trip_us(const struct observation *observation);

/* Saving fewer round trips than this is worth no option. `all` is the whole file system's. */
uint64_t least_round_trips(const struct activity *all);

/* Whether a cache with so many hits would save enough of the round trips of reads and syncs. */
bool cache_matters(const struct observation *observation, uint64_t hits);

/* The waiting that it would save, if all reads take equally long. Only shown, never judged by. */
uint64_t cache_saved_ns(const struct observation *observation, uint64_t hits);

/* Whether a mailbox would save enough of their round trips. The overlay has no part in that. */
bool syncs_matter(const struct activity *all);
