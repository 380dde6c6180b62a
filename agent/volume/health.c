#include "agent/volume/health.h"

#include <assert.h>
#include <glib.h>

#include "agent/volume/deadline.h"

#define CONNECT_INTERVAL_US (250 * US_PER_MS)

/* Linux's own limit for a SCSI command. A flush of a large cache can honestly take this long. */
#define MIN_COMMAND_DEADLINE_US (30 * US_PER_SECOND)

/* A failed write is replayed at once, then ever more slowly. Waiters see the third failure. */
#define FAILURES_TOLERATED 2
#define REPLAY_PAUSE_US (100 * US_PER_MS)
#define MAX_REPLAY_PAUSE_US US_PER_SECOND

static const struct {
    enum health_action on_entry;
    enum health_state on_success;
} states[] = {
    [HEALTH_UP] = {ACTION_NONE, HEALTH_UP},
    [HEALTH_RECHECKING] = {ACTION_RECHECK, HEALTH_REVERIFYING},
    [HEALTH_REVERIFYING] = {ACTION_REVERIFY, HEALTH_UP},
    [HEALTH_DOWN] = {ACTION_DISCONNECT, HEALTH_DOWN},
    [HEALTH_CONNECTING] = {ACTION_CONNECT, HEALTH_VERIFYING},
    /* Before reserving, so that a LUN that is not ours is left as it was. */
    [HEALTH_VERIFYING] = {ACTION_VERIFY, HEALTH_RESERVING},
    [HEALTH_RESERVING] = {ACTION_RESERVE, HEALTH_FENCING},
    [HEALTH_FENCING] = {ACTION_FENCE, HEALTH_UP},
    [HEALTH_OUSTED] = {ACTION_DISCONNECT, HEALTH_OUSTED},
};

struct health health_new(uint64_t timeout_us)
{
    struct health health = {.timeout_us = timeout_us, .state = HEALTH_UP};
    paths_init(&health.paths, 1, 0, 0);
    return health;
}

void health_set_paths(struct health *health, unsigned count, unsigned first, uint64_t now)
{
    paths_init(&health->paths, count, first, now);
}

int health_next_path_check(struct health *health, uint64_t now, uint64_t *deadline_us)
{
    if (health->state == HEALTH_OUSTED)
        return NO_PATH;
    return paths_next_check(&health->paths, now, deadline_us);
}

void health_note_finding(struct health *health, const struct path_finding *finding, uint64_t now)
{
    paths_note_finding(&health->paths, finding, now);
}

uint64_t health_command_deadline_us(uint64_t timeout_us)
{
    return MAX(timeout_us, MIN_COMMAND_DEADLINE_US);
}

static bool is_established(const struct health *health)
{
    return health->state < HEALTH_DOWN;
}

bool health_is_connected(const struct health *health)
{
    return health->state != HEALTH_DOWN && health->state != HEALTH_OUSTED;
}

bool health_is_failing_over(const struct health *health)
{
    if (health->paths.count == 1 || is_established(health) || health->state == HEALTH_OUSTED)
        return false;
    return health->state != HEALTH_DOWN || paths_best(&health->paths, 0) != NO_PATH;
}

bool health_trusts_lun(const struct health *health)
{
    return health->state == HEALTH_UP && !health->recheck_due && !health->move_due;
}

bool health_trusts_cache(const struct health *health)
{
    return health_trusts_lun(health) && health->late != LATE_TARGET;
}

bool health_trusts_flush(const struct health *health)
{
    return health_trusts_lun(health) && health->replay_due == ACTION_NONE;
}

bool health_allows_writes(const struct health *health, uint64_t now)
{
    return health_trusts_flush(health) && now >= health->writes_resume_us;
}

bool health_fails_writes(const struct health *health)
{
    return health->timed_out || health->state == HEALTH_OUSTED;
}

bool health_fails_reads(const struct health *health)
{
    return health_fails_writes(health) && !is_established(health);
}

bool health_is_failing(const struct health *health)
{
    return health->failures > FAILURES_TOLERATED;
}

enum health_verdict health_verdict(const struct health *health)
{
    if (health->state == HEALTH_OUSTED)
        return VERDICT_OUSTED;
    if (!is_established(health))
        return VERDICT_RECONNECTING;
    if (health_is_failing(health))
        return VERDICT_FAILING;
    if (health->timed_out)
        return VERDICT_STUCK;
    return health->late == LATE_TARGET ? VERDICT_LATE : VERDICT_WELL;
}

static void enter(struct health *health, enum health_state state)
{
    health->state = state;
    health->step_due = states[state].on_entry;
}

static void end_connection(struct health *health, enum health_state state, const char *reason,
                           uint64_t now)
{
    if (is_established(health))
        health->down_since_us = now;
    error_set(&health->reason, "%s", reason);
    /* The next connection checks everything, and replays. */
    health->recheck_due = health->move_due = false;
    health->replay_due = ACTION_NONE;
    enter(health, state);
}

static void go_down(struct health *health, enum health_state state, const char *reason,
                    uint64_t now)
{
    end_connection(health, state, reason, now);
    paths_note_failed(&health->paths, health->reason.text, now);
}

void health_begin_logged_in(struct health *health, uint64_t now)
{
    health->down_since_us = now;
    enter(health, HEALTH_VERIFYING);
}

static void finish_step(struct health *health, uint64_t now)
{
    assert(health->state != HEALTH_UP);
    if (health->state == HEALTH_FENCING) {
        paths_note_connected(&health->paths, now);
        health->replay_due = ACTION_REPLAY_AFTER_RECONNECT;
        /* Otherwise the clock runs on: a target that drops every connection makes no progress. */
        if (health->timed_out)
            health->progress_us = now;
        health->timed_out = false;
    }
    enter(health, states[health->state].on_success);
}

void health_note(struct health *health, enum health_event event, const char *reason, uint64_t now)
{
    switch (event) {
    case EVENT_STEP_DONE:
        if (health_is_connected(health))
            finish_step(health, now);
        break;
    case EVENT_STEP_FAILED:
        if (health_is_connected(health))
            go_down(health, HEALTH_DOWN, reason, now);
        break;
    case EVENT_OUSTED:
        go_down(health, HEALTH_OUSTED, reason, now);
        break;
    case EVENT_CONNECTION_LOST:
        /* On the way up, the step fails by itself, and knows better why. */
        if (is_established(health))
            go_down(health, HEALTH_DOWN, reason, now);
        break;
    case EVENT_TARGET_CHANGED:
        health->recheck_due |= health_is_connected(health);
        break;
    case EVENT_WRITE_FAILED:
        if (is_established(health)) {
            health->replay_due = ACTION_REPLAY_AFTER_FAILURE;
            error_set(&health->reason, "%s", reason);
        }
        break;
    case EVENT_MAILBOX_LOST:
        if (is_established(health) && health->replay_due == ACTION_NONE)
            health->replay_due = ACTION_REPLAY_WITHOUT_MAILBOX;
        break;
    case EVENT_CAUSE_REMOVED:
        health->failures = 0;
        break;
    case EVENT_CAUSE_REMAINS:
        health->failures++;
        health->errors_due = health_is_failing(health);
        break;
    case EVENT_PROGRESS:
        health->progress_us = now;
        break;
    case EVENT_FLUSHED:
        assert(health_trusts_flush(health));
        health->failures = 0;
        health->timed_out = false;
        health->progress_us = now;
        break;
    }
}

/* Since when the target has owed us something. A slow one that keeps working is never stuck. */
static uint64_t stuck_since_us(const struct health *health, const struct health_load *load)
{
    uint64_t since_us = is_established(health) ? UINT64_MAX : health->down_since_us;
    /* A failing target answers, so only its present waiters count. */
    if (load->has_unflushed && !health_is_failing(health))
        since_us = MIN(since_us, health->progress_us);
    return MIN(since_us, MAX(load->oldest_writer_us, health->progress_us));
}

/* The oldest command is to blame: a hung mailbox can fill the window that the others wait for. */
static enum late_part find_late_part(const struct health_load *load, uint64_t now,
                                     uint64_t *deadline_us)
{
    uint64_t oldest_us = MIN(load->oldest_data_command_us, load->oldest_mailbox_command_us);
    if (!deadline_has_come(deadline_after(oldest_us, HEALTH_LATE_US), now, deadline_us))
        return LATE_NONE;
    return oldest_us == load->oldest_data_command_us ? LATE_TARGET : LATE_MAILBOX;
}

static void watch_deadlines(struct health *health, const struct health_load *load, uint64_t now,
                            uint64_t *deadline_us)
{
    health->late = find_late_part(load, now, deadline_us);
    health->timed_out |= deadline_has_come(
        deadline_after(stuck_since_us(health, load), health->timeout_us), now, deadline_us);

    /* Not for the mailbox. A stuck batch may still land, so a new connection would wait for it. */
    uint64_t overdue_us = deadline_after(load->oldest_data_command_us,
                                         health_command_deadline_us(health->timeout_us));
    if (health_is_connected(health) && deadline_has_come(overdue_us, now, deadline_us))
        go_down(health, HEALTH_DOWN, "a command has had no answer", now);
}

static void watch_paths(struct health *health, const struct health_load *load, uint64_t now,
                        uint64_t *deadline_us)
{
    /* A login has its own limits, and `heard_us` is not about it. */
    if (health->paths.count == 1 || !health_is_connected(health) ||
        health->state == HEALTH_CONNECTING)
        return;
    paths_note_heard(&health->paths, load->heard_us);
    const char *fault = paths_find_fault(&health->paths, load->heard_us, now, deadline_us);
    if (fault) {
        go_down(health, HEALTH_DOWN, fault, now);
        return;
    }

    /* Not past a late command: the next connection would wait for it, and reads with it. */
    health->move_due = health->state == HEALTH_UP && health->late == LATE_NONE &&
                       paths_have_better(&health->paths, now);
    if (health->move_due && load->unheld_commands == 0) {
        end_connection(health, HEALTH_DOWN, "another port is the optimised one", now);
        paths_note_left(&health->paths, now);
    }
}

static void connect_when_due(struct health *health, uint64_t now, uint64_t *deadline_us)
{
    int path = paths_best(&health->paths, now);
    if (path == NO_PATH || !deadline_has_come(health->connect_due_us, now, deadline_us))
        return;
    paths_note_trying(&health->paths, (unsigned)path);
    health->connect_due_us = now + CONNECT_INTERVAL_US;
    enter(health, HEALTH_CONNECTING);
}

static enum health_action start_replay(struct health *health, uint64_t now)
{
    enum health_action replay = health->replay_due;
    health->replay_due = ACTION_NONE;
    if (replay == ACTION_REPLAY_AFTER_FAILURE)
        health->writes_resume_us =
            now + MIN(health->failures * REPLAY_PAUSE_US, MAX_REPLAY_PAUSE_US);
    return replay;
}

enum health_action health_next(struct health *health, const struct health_load *load, uint64_t now,
                               uint64_t *deadline_us)
{
    watch_deadlines(health, load, now, deadline_us);
    watch_paths(health, load, now, deadline_us);
    if (health->errors_due) {
        health->errors_due = false;
        return ACTION_FAIL_WAITERS;
    }
    if (health->state == HEALTH_DOWN && health->step_due == ACTION_NONE && load->commands == 0)
        connect_when_due(health, now, deadline_us);
    if (health->state == HEALTH_UP && health->replay_due != ACTION_NONE &&
        load->write_commands == 0)
        return start_replay(health, now);
    if (health->state == HEALTH_UP && health->recheck_due && load->unheld_commands == 0) {
        health->recheck_due = false;
        enter(health, HEALTH_RECHECKING);
    }
    deadline_has_come(health->writes_resume_us, now, deadline_us);

    enum health_action step = health->step_due;
    health->step_due = ACTION_NONE;
    return step;
}
