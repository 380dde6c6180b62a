#include "agent/transport/iscsi/opening.h"

#include <errno.h>
#include <string.h>

#include "agent/transport/iscsi/first_path.h"
#include "common/util.h"

/* For the source, while a portal that may stand in for it has answered. Programs may be waiting. */
#define GRACE_US (200 * US_PER_MS)

#define TRANSITION_PAUSE_US (250 * US_PER_MS)
#define TRANSITION_PATIENCE_US (30 * US_PER_SECOND)

static void look(struct path_checks *checks, struct first_path_evidence *evidence, unsigned path)
{
    evidence->sightings[path] = (struct sighting){0};
    path_checks_start(checks, path, (struct check_order){0});
}

static void collect(struct path_checks *checks, struct first_path_evidence *evidence,
                    uint64_t deadline_us)
{
    poll_until(&(struct pollfd){.fd = checks->wake_fd, .events = POLLIN}, 1, deadline_us);
    path_checks_wake(checks);
    struct sighting seen;
    for (unsigned path; path_checks_collect(checks, &path, &seen);)
        evidence->sightings[path] = seen;
}

static struct first_path survey(struct path_checks *checks, struct first_path_evidence *evidence)
{
    for (unsigned path = 0; path < evidence->count; path++)
        look(checks, evidence, path);
    uint64_t hurry_us = now_us() + GRACE_US;
    for (;;) {
        evidence->is_hurried = now_us() >= hurry_us;
        struct first_path choice = first_path_choose(evidence);
        if (choice.verdict != FIRST_PATH_UNDECIDED)
            return choice;
        collect(checks, evidence, evidence->is_hurried ? UINT64_MAX : hurry_us);
    }
}

static int choose(struct path_checks *checks, struct first_path_evidence *evidence,
                  struct first_path *choice, struct error *error)
{
    uint64_t give_up_us = now_us() + MIN(TRANSITION_PATIENCE_US, checks->options->timeout_us);
    while ((*choice = survey(checks, evidence)).verdict == FIRST_PATH_IN_TRANSITION &&
           now_us() < give_up_us)
        g_usleep(TRANSITION_PAUSE_US);
    if (choice->verdict == FIRST_PATH_CHOSEN)
        return 0;
    first_path_explain(evidence, checks->options, error);
    return -ENOTCONN;
}

/* Nothing has been written yet. A clone has the same serial, so only this tells it apart. */
static int hear_witnesses(const struct initiator *initiator, struct path_checks *checks,
                          struct first_path_evidence *evidence, const struct first_path *choice,
                          struct error *error)
{
    for (unsigned path = 0; path < evidence->count; path++) {
        const struct sighting *seen = &evidence->sightings[path];
        if (!choice->witnesses[path])
            continue;
        look(checks, evidence, path);
        while (seen->access.state == PATH_UNCHECKED)
            collect(checks, evidence, UINT64_MAX);
        if (seen->knows_holder && seen->holder != initiator->lock.key)
            return fail(error, -ESTALE,
                        "%s and %s do not lead to the same LUN: one does not show the other's "
                        "reservation. Remove the portal that has a clone",
                        options_path_portal(checks->options, choice->path),
                        options_path_portal(checks->options, path));
    }
    return 0;
}

static struct path_record record_for(const struct initiator *initiator, struct path_record stored)
{
    if (stored.exists && stored.name_hash == initiator->lun.name_hash)
        return stored;
    return (struct path_record){.exists = true, .name_hash = initiator->lun.name_hash};
}

static void remember(const struct initiator *initiator, struct path_checks *checks,
                     struct path_record stored)
{
    struct path_record record = record_for(initiator, stored);
    record.marks[initiator->path] = MARK_OURS;
    path_checks_keep_record(checks, &record, initiator->lock.key);
}

int open_first_path(struct initiator *initiator, struct path_checks *checks,
                    struct mailbox_finding *mailbox, struct error *error)
{
    const struct options *options = checks->options;
    struct first_path_evidence evidence = {.count = options_path_count(options),
                                           .record = path_record_load(options)};
    memcpy(evidence.dead_keys, initiator->lock.inherited, sizeof evidence.dead_keys);

    struct first_path choice = {0};
    int result = evidence.count > 1 ? choose(checks, &evidence, &choice, error) : 0;
    if (result == 0)
        result = initiator_open(initiator, choice.path, mailbox, error);
    if (result < 0 || initiator->config.inspecting)
        return result;

    result = hear_witnesses(initiator, checks, &evidence, &choice, error);
    if (result < 0)
        initiator_release(initiator);
    else
        remember(initiator, checks, evidence.record);
    return result;
}

int reopen_first_path(struct initiator *initiator, struct path_checks *checks, const char *portal,
                      struct error *error)
{
    const struct options *options = checks->options;
    struct first_path_evidence evidence = {.count = options_path_count(options),
                                           .record = path_record_load(options),
                                           .dead_keys = {initiator->lock.key}};
    struct first_path choice = {0};
    while (choice.path < evidence.count &&
           strcmp(options_path_portal(options, choice.path), portal) != 0)
        choice.path++;
    bool is_new_way = choice.path == evidence.count;
    if (is_new_way)
        choice.path = 0;
    int result = is_new_way && evidence.count > 1 ? choose(checks, &evidence, &choice, error) : 0;

    /* A clone has the same serial, and may have the same content. */
    bool is_reserved_elsewhere = *portal && initiator->reserved;
    for (unsigned path = 0; path < evidence.count; path++)
        is_reserved_elsewhere |= evidence.sightings[path].holder == initiator->lock.key;
    bool has_shown_it = evidence.record.marks[choice.path] == MARK_OURS;
    struct route route = {choice.path, .needs_reservation =
                                           is_new_way && (is_reserved_elsewhere || !has_shown_it)};
    if (result == 0)
        result = initiator_reconnect(initiator, route, error);
    struct path_record record = record_for(initiator, evidence.record);
    if (result == 0)
        path_checks_keep_record(checks, &record, initiator->lock.key);
    return result;
}
