/*
 * What may be sent, and what to do when something has gone wrong. This alone decides on
 * reconnecting, failing over, replaying and failing. It is a pure function of events and time, and
 * does no I/O. Failing over is a reconnect by another path.
 *
 *          lost, or a step failed, from any state
 *                     ▼
 *   OUSTED ◄──┐     DOWN ─► CONNECTING ─► VERIFYING ─► RESERVING ─► FENCING ─► UP, and replay
 *             └─────────────────┘
 *   UP ─► (the target's LUNs have changed) ─► RECHECKING ─► REVERIFYING ─► UP
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "agent/volume/paths.h"
#include "common/error.h"
#include "common/util.h"

/* A command that is older makes the volume degraded. Nothing fails before the option `timeout`. */
#define HEALTH_LATE_US (5 * US_PER_SECOND)

enum health_state {
    HEALTH_UP,
    HEALTH_RECHECKING,
    HEALTH_REVERIFYING,
    HEALTH_DOWN,
    HEALTH_CONNECTING,
    HEALTH_VERIFYING,
    HEALTH_RESERVING,
    HEALTH_FENCING,
    HEALTH_OUSTED, /* for good: another host has had the LUN */
};

enum health_event {
    /* Of the step that was last asked for. */
    EVENT_STEP_DONE,
    EVENT_STEP_FAILED,
    EVENT_OUSTED,

    EVENT_CONNECTION_LOST,
    EVENT_TARGET_CHANGED,
    EVENT_WRITE_FAILED, /* or a flush: the target's cache may have lost anything */
    EVENT_MAILBOX_LOST, /* what bass-target had stored, only its own flush was sure to cover */
    /* A failure counts only once its cause has been looked for.  */
    EVENT_CAUSE_REMOVED, /* and the earlier ones count no more */
    EVENT_CAUSE_REMAINS,
    EVENT_PROGRESS, /* short of a flush; also when the target has owed us nothing until now */
    EVENT_FLUSHED,
};

enum health_action {
    ACTION_NONE,
    ACTION_DISCONNECT,
    /* Steps. Each is answered with one of the first three events. */
    ACTION_CONNECT,
    ACTION_VERIFY,
    ACTION_RESERVE,
    ACTION_FENCE,
    ACTION_RECHECK,
    ACTION_REVERIFY,
    /* Each has the whole queue sent again. No write is in flight. */
    ACTION_REPLAY_AFTER_RECONNECT,
    ACTION_REPLAY_AFTER_FAILURE,
    ACTION_REPLAY_WITHOUT_MAILBOX,
    ACTION_FAIL_WAITERS, /* the writes and flushes that wait now; later ones get the next try */
};

/* What an operator is told, from best to worst. */
enum health_verdict {
    VERDICT_WELL,
    VERDICT_LATE,    /* a command to the data LUN is */
    VERDICT_STUCK,   /* nothing has become durable within the timeout */
    VERDICT_FAILING, /* writes fail again and again */
    VERDICT_RECONNECTING,
    VERDICT_OUSTED,
};

enum late_part {
    LATE_NONE,
    LATE_TARGET,
    LATE_MAILBOX,
};

/* What is under way. A moment is UINT64_MAX where there is none. */
struct health_load {
    unsigned commands;        /* that have not ended */
    unsigned unheld_commands; /* of those, the ones that do not wait for a recheck */
    unsigned write_commands;  /* the ones that a replay must wait for */
    uint64_t oldest_data_command_us, oldest_mailbox_command_us;
    uint64_t oldest_writer_us; /* of the writes and flushes that wait for an answer */
    uint64_t heard_us;         /* when the connection last showed a sign of life */
    bool has_unflushed;
};

struct health {
    uint64_t timeout_us;
    enum health_state state;
    struct error reason; /* for the last failure */
    struct paths paths;

    /* Decided, and waiting for their turn. */
    enum health_action step_due, replay_due;
    bool recheck_due, errors_due;
    bool move_due; /* to a better path, once the commands in flight have ended */

    unsigned failures; /* in a row, since something last became durable */
    bool timed_out;
    enum late_part late;
    uint64_t progress_us, down_since_us, connect_due_us, writes_resume_us;
};

/* Connected, by the only path. */
struct health health_new(uint64_t timeout_us);

/* Call it before anything else, if there are several. */
void health_set_paths(struct health *health, unsigned count, unsigned first, uint64_t now);

/* A path to check now, or NO_PATH. Each is answered with health_note_finding(). */
int health_next_path_check(struct health *health, uint64_t now, uint64_t *deadline_us);
void health_note_finding(struct health *health, const struct path_finding *finding, uint64_t now);

/* For a new one whose first connection is a reconnect, of which the login is done. */
void health_begin_logged_in(struct health *health, uint64_t now);

/* `reason` is for the events that are failures. */
void health_note(struct health *health, enum health_event event, const char *reason, uint64_t now);

/* The next thing to do. Ask again, with the new load, until there is none. */
enum health_action health_next(struct health *health, const struct health_load *load, uint64_t now,
                               uint64_t *deadline_us);

/* After this long without an answer, the connection is replaced. */
uint64_t health_command_deadline_us(uint64_t timeout_us);

/* Whether commands can still be answered on this connection, or on the one being made. */
bool health_is_connected(const struct health *health);

/* Whether the connection is lost, but another path is about to make up for it. */
bool health_is_failing_over(const struct health *health);

/* Whether the LUN is known to be ours, so that commands may go to it. */
bool health_trusts_lun(const struct health *health);

/* Whether reads may be answered without asking. A silent target may have gone to another host. */
bool health_trusts_cache(const struct health *health);

/* Whether a flush that ends now shows that all it covers is durable. */
bool health_trusts_flush(const struct health *health);

bool health_allows_writes(const struct health *health, uint64_t now);

/* Whether requests get errors, instead of waiting. */
bool health_fails_reads(const struct health *health);
bool health_fails_writes(const struct health *health);

/* Whether writes have failed too often in a row to be taken for a passing fault. */
bool health_is_failing(const struct health *health);

enum health_verdict health_verdict(const struct health *health);
