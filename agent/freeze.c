#include "agent/freeze.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/freezer.h"
#include "common/log.h"
#include "common/util.h"

#define THAW_RETRY_US (5 * US_PER_SECOND)

struct freeze {
    struct freeze_config config;
    const char *path;
    _Atomic enum freeze_state state;
    pid_t freezer; /* 0 once it has ended */
    /*
     * Both the freezer and we thaw at the deadline, so that it holds if either is stopped or the
     * freezer is killed. Neither does before it, so the clock tells whether a freeze still holds.
     */
    uint64_t limit_us, deadline_us;
};

struct freeze *freeze_new(const struct freeze_config *config)
{
    struct freeze *freeze = g_new(struct freeze, 1);
    *freeze = (struct freeze){.config = *config, .path = config->record->mountpoint};
    return freeze;
}

void freeze_free(struct freeze *freeze)
{
    g_free(freeze);
}

enum freeze_state freeze_state(const struct freeze *freeze)
{
    return freeze->state;
}

/* Freezing these would stop the very commands that could thaw them. */
static int refuse_vital(int root_fd, struct error *error)
{
    const char *vital[] = {"/", run_directory()};
    struct stat lower, other;
    for (size_t i = 0; i < G_N_ELEMENTS(vital); i++)
        if (fstat(root_fd, &lower) == 0 && stat(vital[i], &other) == 0 &&
            lower.st_dev == other.st_dev)
            return fail(error, -EDEADLK,
                        "the source shares its file system with %s, which must not be frozen: use "
                        "'bassctl flush' before the snapshot",
                        vital[i]);
    return 0;
}

/* So that whoever clears the stale mount thaws it, if the freezer is killed along with us. */
static int record_frozen(const struct freeze *freeze, bool frozen, struct error *error)
{
    struct record record = *freeze->config.record;
    record.frozen = frozen;
    return slot_write(freeze->config.slot, &record, error);
}

static int thaw_lower(struct freeze *freeze, struct error *error)
{
    bool thawed = freeze->freezer && freezer_stop(freeze->freezer);
    freeze->freezer = 0;
    if (thawed)
        return 0;
    AUTO_LOWER struct lower lower = LOWER_NONE;
    int result = file_system_reach(freeze->config.fs, &lower, error) ?: lower_thaw(lower.root_fd);
    if (result < 0 && result != -ENOENT)
        return fail(error, result, "cannot thaw %s: %s", freeze->path, strerror(-result));
    return 0;
}

static int thaw(struct freeze *freeze, enum freeze_state next, struct error *error)
{
    assert(freeze->state == FREEZE_ON && next != FREEZE_ON);
    int result = thaw_lower(freeze, error);
    if (result < 0)
        return result;
    visible_resume(freeze->config.visible);
    stats_set(&freeze->config.stats->frozen_us, 0);
    stats_add(&freeze->config.stats->freeze_timeouts, next == FREEZE_EXPIRED);
    freeze->state = next;
    if (next == FREEZE_EXPIRED)
        log_warning("%s is thawed at the time limit of its freeze, %g s: a snapshot that was not "
                    "complete cannot be trusted",
                    freeze->path, (double)freeze->limit_us / US_PER_SECOND);
    else
        log_info("%s is thawed", freeze->path);
    return record_frozen(freeze, false, error);
}

/* From the top down, so that each layer has all that the one above it held. */
static int freeze_layers(struct freeze *freeze, int root_fd)
{
    const struct freeze_config *config = &freeze->config;
    uint64_t start_us = now_us();
    freeze->deadline_us = deadline_after(start_us, freeze->limit_us);
    int result = visible_pause(config->visible);
    if (result < 0)
        return result;
    pid_t freezer = freezer_start(root_fd, freeze->deadline_us);
    if (freezer < 0) {
        visible_resume(config->visible);
        return freezer;
    }
    freeze->freezer = freezer;
    stats_set(&config->stats->frozen_us, start_us);
    freeze->state = FREEZE_ON;
    result = config->volume ? volume_flush(config->volume) : 0;
    return result == 0 && now_us() >= freeze->deadline_us ? -ETIME : result;
}

static const char *describe_failure(int result)
{
    if (result == -ETIME)
        return "writing everything out took longer than --timeout";
    return result == -EBUSY ? "another program has frozen it" : overlay_strerror(result);
}

int freeze_begin(struct freeze *freeze, uint64_t limit_us, struct error *error)
{
    if (freeze->state == FREEZE_ON)
        return fail(error, -EBUSY, "%s is already frozen", freeze->path);
    AUTO_LOWER struct lower lower = LOWER_NONE;
    int result = file_system_reach(freeze->config.fs, &lower, error);
    if (result == 0)
        result = refuse_vital(lower.root_fd, error);
    if (result == 0)
        result = record_frozen(freeze, true, error);
    if (result < 0)
        return result;

    freeze->state = FREEZE_OFF;
    freeze->limit_us = limit_us;
    result = freeze_layers(freeze, lower.root_fd);
    if (result == 0) {
        log_info("%s is frozen", freeze->path);
        return 0;
    }
    if (freeze->state == FREEZE_ON)
        thaw(freeze, FREEZE_OFF, error);
    else
        record_frozen(freeze, false, error);
    return fail(error, result, "cannot freeze %s: %s", freeze->path, describe_failure(result));
}

int freeze_end(struct freeze *freeze, struct error *error)
{
    if (freeze->state == FREEZE_OFF)
        return fail(error, -EINVAL, "%s is not frozen", freeze->path);
    if (freeze->state == FREEZE_ON) {
        bool held = now_us() < freeze->deadline_us;
        int result = thaw(freeze, held ? FREEZE_OFF : FREEZE_EXPIRED, error);
        if (result < 0 || held)
            return result;
    }
    freeze->state = FREEZE_OFF;
    return fail(error, -ETIME,
                "%s had thawed by itself at the time limit of %g s, so the snapshot cannot be "
                "trusted: take it again with a longer --timeout",
                freeze->path, (double)freeze->limit_us / US_PER_SECOND);
}

int freeze_cancel(struct freeze *freeze, struct error *error)
{
    return freeze->state == FREEZE_ON ? thaw(freeze, FREEZE_OFF, error) : 0;
}

uint64_t freeze_enforce_limit(struct freeze *freeze)
{
    if (freeze->state != FREEZE_ON)
        return UINT64_MAX;
    if (now_us() < freeze->deadline_us)
        return freeze->deadline_us;
    struct error error;
    if (thaw(freeze, FREEZE_EXPIRED, &error) == 0)
        return UINT64_MAX;
    log_error("%s", error.text);
    return now_us() + THAW_RETRY_US;
}

void freeze_offer(const struct freeze *freeze, struct parcel *offer)
{
    assert(freeze->state != FREEZE_ON);
    parcel_put_number(offer, "freeze.has-expired", freeze->state == FREEZE_EXPIRED);
    parcel_put_number(offer, "freeze.limit-us", freeze->limit_us);
}

void freeze_inherit(struct freeze *freeze, struct parcel *offer)
{
    freeze->state = parcel_number(offer, "freeze.has-expired") ? FREEZE_EXPIRED : FREEZE_OFF;
    freeze->limit_us = parcel_number(offer, "freeze.limit-us");
}
