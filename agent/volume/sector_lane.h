/* The sector lane: ordinary writes to the data LUN, many at once. */
#pragma once

#include "agent/volume/discards.h"
#include "agent/volume/reads.h"

struct sector_lane {
    struct dispatch *dispatch;
    struct queue *queue;
    struct cache *cache;
    const struct reads *reads;
    const struct discards *discards;
    struct stats *stats;

    unsigned writes; /* in flight, or being gathered */
    uint64_t bytes;
    uint64_t marks;
    unsigned marked_writes; /* of those that were in flight at the last mark */
};

static inline void sector_lane_mark(struct sector_lane *lane)
{
    lane->marks++;
    lane->marked_writes = lane->writes;
}

void sector_lane_send(struct sector_lane *lane, uint64_t now);

static inline bool sector_lane_is_idle(const struct sector_lane *lane)
{
    return lane->writes == 0;
}
