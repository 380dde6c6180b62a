/*
 * The part of health that knows the paths: which may be used, which is best, and when the present
 * one should be left. It is a pure function of findings and time. A lone path is never checked.
 */
#pragma once

#include <stdint.h>

#include "agent/transport/path.h"

#define NO_PATH (-1)

enum path_trust {
    TRUST_UNPROVEN,
    TRUST_PROVEN,    /* it has shown our reservation, which a restart of the target may remove */
    TRUST_DISPROVEN, /* it lacked the reservation while that stood */
};

struct path {
    enum path_state state;
    enum path_preference preference;
    struct error problem; /* unless it is ready */
    uint64_t state_since_us;

    enum path_trust trust;
    bool shows_reservation;  /* when it was last asked */
    uint64_t lacks_since_us; /* since when it has answered without it; or 0 */
    uint64_t doubted_us;     /* when it was found to lack it, after settled_us; or 0 */

    bool is_being_checked;
    uint64_t check_started_us, check_due_us;
    uint64_t found_as_of_us;              /* when the last check that has ended was started */
    uint64_t answered_us, fell_silent_us; /* as checks found */

    uint64_t failures;
    unsigned strikes; /* recent reasons to avoid it */
    uint64_t struck_us, steady_us;
};

struct paths {
    unsigned count;
    unsigned current; /* in use, being tried, or last left */
    bool is_connected;
    uint64_t settled_us; /* when a connection was last made or lost; UINT64_MAX during a try */
    struct path each[PATHS_MOST];
};

/* Connected by `first`. */
void paths_init(struct paths *paths, unsigned count, unsigned first, uint64_t now);

/* A path to check now, or NO_PATH. Each is answered with paths_note_finding(). */
int paths_next_check(struct paths *paths, uint64_t now, uint64_t *deadline_us);
void paths_note_finding(struct paths *paths, const struct path_finding *finding, uint64_t now);

/* The connection has shown a sign of life at that moment. */
void paths_note_heard(struct paths *paths, uint64_t heard_us);

/* Makes `path` the current one. */
void paths_note_trying(struct paths *paths, unsigned path);

/* These are about the current path. One that is left has done nothing wrong. */
void paths_note_connected(struct paths *paths, uint64_t now);
void paths_note_failed(struct paths *paths, const char *reason, uint64_t now);
void paths_note_left(struct paths *paths, uint64_t now);

/* The best path to connect by, or NO_PATH while checks find none. */
int paths_best(const struct paths *paths, uint64_t now);

/* Why the connection should be given up at once, or NULL. */
const char *paths_find_fault(const struct paths *paths, uint64_t heard_us, uint64_t now,
                             uint64_t *deadline_us);

/* Whether it works, but an optimised path has been steady for long enough to move there. */
bool paths_have_better(const struct paths *paths, uint64_t now);

/* Whether it is ready, and has not failed lately. */
bool path_is_steady(const struct path *path, uint64_t now);
