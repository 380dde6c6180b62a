#include "agent/volume/paths.h"

#include <assert.h>
#include <glib.h>

#include "agent/volume/deadline.h"
#include "common/util.h"

#define CHECK_INTERVAL_US US_PER_SECOND
#define CHECK_INTERVAL_WHEN_DOWN_US (250 * US_PER_MS)

/* Twice the time between two polls of a sound connection. */
#define QUIET_US (2 * US_PER_SECOND)

/* A port mostly changes its state in far less, and leaving it costs the cache. */
#define TRANSITION_PATIENCE_US (5 * US_PER_SECOND)

/* A path that has come back is avoided for 5 s, and twice as long after each relapse, to 320 s. */
#define FIRST_HOLD_US (5 * US_PER_SECOND)
#define MOST_STRIKES 7
#define STRIKES_EXPIRE_US (600 * US_PER_SECOND)

void paths_init(struct paths *paths, unsigned count, unsigned first, uint64_t now)
{
    assert(count <= PATHS_MOST && first < count);
    *paths = (struct paths){.count = count, .current = first};
    paths_note_connected(paths, now);
}

static void set_state(struct path *path, enum path_state state, uint64_t now)
{
    if (path->state != state)
        path->state_since_us = now;
    path->state = state;
}

static void hold(struct path *path, uint64_t now)
{
    if (path->strikes > 0)
        path->steady_us = now + (FIRST_HOLD_US << (path->strikes - 1));
}

static void strike(struct path *path, uint64_t now)
{
    if (now >= path->struck_us + STRIKES_EXPIRE_US)
        path->strikes = 0;
    path->strikes = MIN(path->strikes + 1, MOST_STRIKES);
    path->struck_us = now;
    hold(path, now);
}

static void mark_down(struct path *path, uint64_t now)
{
    if (path->state != PATH_DOWN && path->state != PATH_UNCHECKED) {
        path->failures++;
        strike(path, now);
    }
    set_state(path, PATH_DOWN, now);
}

int paths_next_check(struct paths *paths, uint64_t now, uint64_t *deadline_us)
{
    for (unsigned i = 0; i < paths->count && paths->count > 1; i++) {
        struct path *path = &paths->each[i];
        if (path->is_being_checked || !deadline_has_come(path->check_due_us, now, deadline_us))
            continue;
        path->is_being_checked = true;
        path->check_started_us = now;
        path->check_due_us =
            now + (paths->is_connected ? CHECK_INTERVAL_US : CHECK_INTERVAL_WHEN_DOWN_US);
        return (int)i;
    }
    return NO_PATH;
}

/* A restart of the target would explain a missing reservation, but not one that stood later. */
static void note_reservation_stood(struct paths *paths, uint64_t moment_us, uint64_t now)
{
    for (struct path *path = paths->each; path < paths->each + paths->count; path++) {
        if (!path->doubted_us || moment_us <= path->doubted_us)
            continue;
        path->doubted_us = 0;
        path->trust = TRUST_DISPROVEN;
        if (path->state == PATH_READY)
            set_state(path, PATH_FOREIGN, now);
    }
}

static void weigh_reservation(struct paths *paths, const struct path_finding *finding, uint64_t now)
{
    struct path *path = &paths->each[finding->path];
    bool lacks_it = finding->reservation == RESERVATION_MISSING;
    path->found_as_of_us = path->check_started_us;
    path->lacks_since_us = lacks_it ? path->lacks_since_us ?: now : 0;
    path->shows_reservation = finding->reservation == RESERVATION_SHOWN;
    if (path->shows_reservation) {
        path->trust = TRUST_PROVEN;
        path->doubted_us = 0;
    }
    /* With a connection, that is the better witness: a check may repeat what it saw earlier. */
    if (path->shows_reservation && !paths->is_connected)
        note_reservation_stood(paths, path->check_started_us, now);
    bool is_in_use = paths->is_connected && finding->path == paths->current;
    if (lacks_it && !is_in_use && path->check_started_us >= paths->settled_us && !path->doubted_us)
        path->doubted_us = now;
}

void paths_note_finding(struct paths *paths, const struct path_finding *finding, uint64_t now)
{
    struct path *path = &paths->each[finding->path];
    assert(path->is_being_checked);
    path->is_being_checked = false;
    path->preference = finding->preference;
    path->problem = finding->problem;
    weigh_reservation(paths, finding, now);

    if (finding->state == PATH_DOWN) {
        if (path->state != PATH_DOWN)
            path->fell_silent_us = now;
        mark_down(path, now);
        return;
    }
    if (path->state == PATH_DOWN)
        hold(path, now);
    path->answered_us = now;
    bool is_suspect = finding->state == PATH_READY && path->trust != TRUST_PROVEN;
    set_state(path, is_suspect ? PATH_FOREIGN : finding->state, now);
}

/* A restart of the target would have ended the connection. */
void paths_note_heard(struct paths *paths, uint64_t heard_us)
{
    note_reservation_stood(paths, heard_us, heard_us);
}

/* Our own reserving must not make liars of the paths that were asked before it. */
static void drop_doubts(struct paths *paths, uint64_t settled_us)
{
    paths->settled_us = settled_us;
    for (struct path *path = paths->each; path < paths->each + paths->count; path++)
        path->doubted_us = 0;
}

void paths_note_trying(struct paths *paths, unsigned path)
{
    paths->current = path;
    drop_doubts(paths, UINT64_MAX);
}

void paths_note_connected(struct paths *paths, uint64_t now)
{
    struct path *path = &paths->each[paths->current];
    paths->is_connected = true;
    drop_doubts(paths, now);
    path->trust = TRUST_PROVEN;
    set_state(path, PATH_READY, now);
}

/* What ended the connection may have changed the other paths too. */
static void disconnect(struct paths *paths, uint64_t now)
{
    paths->is_connected = false;
    drop_doubts(paths, now);
    for (struct path *path = paths->each; path < paths->each + paths->count; path++)
        path->check_due_us = now;
}

void paths_note_failed(struct paths *paths, const char *reason, uint64_t now)
{
    struct path *path = &paths->each[paths->current];
    /* One that passes its checks and takes no connection would be tried in a tight loop. */
    if (paths->is_connected) {
        disconnect(paths, now);
    } else {
        drop_doubts(paths, now);
        path->check_due_us = now + CHECK_INTERVAL_US;
    }

    /* Otherwise a check has found out more. */
    if (path->state != PATH_READY && paths->count > 1)
        return;
    error_set(&path->problem, "%s", reason);
    mark_down(path, now);
}

void paths_note_left(struct paths *paths, uint64_t now)
{
    strike(&paths->each[paths->current], now);
    disconnect(paths, now);
}

bool path_is_steady(const struct path *path, uint64_t now)
{
    return path->state == PATH_READY && now >= path->steady_us;
}

/*
 * While one path shows the reservation, the target has not lost it, and so all should. A path that
 * lacks it therefore waits until each of the others has been asked again.
 */
static bool is_usable(const struct paths *paths, const struct path *path)
{
    bool may_be_shown_elsewhere = false;
    for (const struct path *other = paths->each; other < paths->each + paths->count; other++)
        may_be_shown_elsewhere |= other->shows_reservation ||
                                  (other != path && other->found_as_of_us < path->lacks_since_us);
    return path->state == PATH_READY && (path->shows_reservation || !may_be_shown_elsewhere);
}

/* Steadiness comes first: an optimised path that flaps is worse than any that does not. */
static bool is_better(const struct path *path, const struct path *other, uint64_t now)
{
    uint64_t steady_us = MAX(path->steady_us, now), other_steady_us = MAX(other->steady_us, now);
    if (steady_us != other_steady_us)
        return steady_us < other_steady_us;
    return other->preference == PREFERENCE_NOT_OPTIMIZED &&
           path->preference != PREFERENCE_NOT_OPTIMIZED;
}

int paths_best(const struct paths *paths, uint64_t now)
{
    if (paths->count == 1)
        return 0;
    int best = NO_PATH;
    for (unsigned i = 0; i < paths->count; i++)
        if (is_usable(paths, &paths->each[i]) &&
            (best == NO_PATH || is_better(&paths->each[i], &paths->each[best], now)))
            best = (int)i;
    return best;
}

static bool another_has_answered(const struct paths *paths, uint64_t since_us)
{
    for (unsigned i = 0; i < paths->count; i++)
        if (i != paths->current && is_usable(paths, &paths->each[i]) &&
            paths->each[i].answered_us > since_us)
            return true;
    return false;
}

/*
 * A slow store or a hung bass-target leaves the path's checks answered. A target that has stopped
 * altogether leaves no path's answered, and moving would gain nothing.
 */
static bool has_gone_silent(const struct paths *paths, uint64_t heard_us, uint64_t now,
                            uint64_t *deadline_us)
{
    return paths->each[paths->current].fell_silent_us > heard_us &&
           another_has_answered(paths, heard_us + CHECK_INTERVAL_US) &&
           deadline_has_come(heard_us + QUIET_US, now, deadline_us);
}

const char *paths_find_fault(const struct paths *paths, uint64_t heard_us, uint64_t now,
                             uint64_t *deadline_us)
{
    const struct path *path = &paths->each[paths->current];
    if (has_gone_silent(paths, heard_us, now, deadline_us))
        return "it has gone silent";
    if (path->state == PATH_STANDBY || path->state == PATH_UNAVAILABLE)
        return path->problem.text;
    if (path->state == PATH_TRANSITIONING && another_has_answered(paths, path->state_since_us) &&
        deadline_has_come(path->state_since_us + TRANSITION_PATIENCE_US, now, deadline_us))
        return "its port stays in transition";
    return NULL;
}

bool paths_have_better(const struct paths *paths, uint64_t now)
{
    if (paths->each[paths->current].preference != PREFERENCE_NOT_OPTIMIZED)
        return false;
    int best = paths_best(paths, now);
    return best != NO_PATH && paths->each[best].preference == PREFERENCE_OPTIMIZED &&
           path_is_steady(&paths->each[best], now);
}
