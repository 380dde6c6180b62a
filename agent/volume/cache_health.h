/* Whether the cache's disk is worth using just now, and what `status` says of it. */
#pragma once

#include "common/extent.h"
#include "common/stats.h"
#include "common/util.h"

/* After this, a read asks the target instead. */
#define DISK_READ_PATIENCE_US (100 * US_PER_MS)

struct cache_health {
    struct stats *stats;
    const char *directory;
    char when_well[FEATURE_REASON_SIZE];

    uint64_t resume_us[2];               /* by direction */
    double disk_read_us, target_read_us; /* moving means */
    bool is_failed;
    enum io_direction failed_direction;
    bool has_worked_since; /* in that direction; the failure then ends with the probation */
    uint64_t probation_end_us;
};

static inline bool cache_health_allows(const struct cache_health *health,
                                       enum io_direction direction, uint64_t now)
{
    return now >= health->resume_us[direction];
}

void cache_health_note_transfer(struct cache_health *health, enum io_direction direction,
                                int result, uint64_t started_us, uint64_t now);

/* Call it now and then: a cache that holds all it should makes no more writes. */
void cache_health_review(struct cache_health *health, uint64_t now);

/* Of the oldest transfer that has not ended. */
void cache_health_note_wait(struct cache_health *health, enum io_direction direction,
                            uint64_t started_us, uint64_t now, uint64_t *deadline_us);

void cache_health_note_damage(struct cache_health *health, uint64_t now);
void cache_health_note_disk_gone(struct cache_health *health);
void cache_health_note_target_read(struct cache_health *health, uint64_t duration_us);
