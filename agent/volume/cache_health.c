#include "agent/volume/cache_health.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "common/log.h"

#define ERROR_PAUSE_US (2 * US_PER_SECOND)
#define SLOW_PAUSE_US (10 * US_PER_SECOND)
#define HUNG_US (5 * US_PER_SECOND)

/* Beyond a pause, so that `status` does not flicker with a fault that comes back. */
#define PROBATION_US (5 * US_PER_SECOND)

/* A disk is slow if it takes this much longer than two reads of the target. */
#define SLOW_MARGIN_US 5000
#define MEAN_OF_READS 32

static void show_fault(struct cache_health *health, enum io_direction direction, uint64_t since_us,
                       const char *fault)
{
    char text[FEATURE_REASON_SIZE];
    g_snprintf(text, sizeof text, "the disk under %.120s %s; the target is read instead",
               health->directory, fault);
    if (!health->is_failed)
        log_warning("cache: %s", text);
    feature_set(&health->stats->features.cache, FEATURE_FAILED, "%s", text);
    health->is_failed = true;
    health->failed_direction = direction;
    health->has_worked_since = false;
    health->probation_end_us = deadline_after(since_us, PROBATION_US);
}

static void pause_until(struct cache_health *health, enum io_direction direction, uint64_t end_us)
{
    health->resume_us[direction] = MAX(health->resume_us[direction], end_us);
}

static void note_error(struct cache_health *health, enum io_direction direction, int error,
                       uint64_t now)
{
    stats_add(&health->stats->cache_errors, 1);
    pause_until(health, direction, now + ERROR_PAUSE_US);
    g_autofree char *fault =
        error == ENOSPC || error == EDQUOT
            ? g_strdup("is full")
            : g_strdup_printf("fails %s (%s)", direction == IO_READ ? "reads" : "writes",
                              strerror(error));
    show_fault(health, direction, now + ERROR_PAUSE_US, fault);
}

static void add_to_mean(double *mean_us, uint64_t duration_us)
{
    *mean_us += ((double)MIN(duration_us, DISK_READ_PATIENCE_US) - *mean_us) / MEAN_OF_READS;
}

static void note_read_time(struct cache_health *health, uint64_t duration_us, uint64_t now)
{
    add_to_mean(&health->disk_read_us, duration_us);
    if (health->disk_read_us <= 2 * health->target_read_us + SLOW_MARGIN_US)
        return;
    health->disk_read_us = 0;
    pause_until(health, IO_READ, now + SLOW_PAUSE_US);
    show_fault(health, IO_READ, now + SLOW_PAUSE_US, "is slower than the target");
}

void cache_health_review(struct cache_health *health, uint64_t now)
{
    if (!health->is_failed || !health->has_worked_since || now < health->probation_end_us)
        return;
    log_info("cache: the disk under %s works again", health->directory);
    feature_set(&health->stats->features.cache, FEATURE_ON, "%s", health->when_well);
    health->is_failed = false;
}

void cache_health_note_transfer(struct cache_health *health, enum io_direction direction,
                                int result, uint64_t started_us, uint64_t now)
{
    /* Transfers that were under way beside a failed one prove nothing. */
    if (result == 0 && direction == health->failed_direction &&
        cache_health_allows(health, direction, now))
        health->has_worked_since = true;
    if (result < 0)
        note_error(health, direction, -result, now);
    else if (direction == IO_READ)
        note_read_time(health, now - started_us, now);
    cache_health_review(health, now);
}

void cache_health_note_wait(struct cache_health *health, enum io_direction direction,
                            uint64_t started_us, uint64_t now, uint64_t *deadline_us)
{
    if (direction == IO_READ && now - started_us >= DISK_READ_PATIENCE_US)
        pause_until(health, IO_READ, now + DISK_READ_PATIENCE_US);
    if (now - started_us < HUNG_US)
        *deadline_us = MIN(*deadline_us, started_us + HUNG_US);
    else if (!health->is_failed || now >= health->probation_end_us)
        show_fault(health, direction, now, "does not answer");
}

void cache_health_note_damage(struct cache_health *health, uint64_t now)
{
    stats_add(&health->stats->cache_errors, 1);
    show_fault(health, IO_READ, now, "returns wrong data");
}

void cache_health_note_disk_gone(struct cache_health *health)
{
    if (health->resume_us[IO_READ] == UINT64_MAX)
        return;
    health->resume_us[IO_READ] = health->resume_us[IO_WRITE] = UINT64_MAX;
    show_fault(health, IO_READ, UINT64_MAX, "is out of use, since bassd-cache has ended");
}

void cache_health_note_target_read(struct cache_health *health, uint64_t duration_us)
{
    add_to_mean(&health->target_read_us, duration_us);
}
