#include "agent/volume/dispatch.h"

#include <assert.h>
#include <inttypes.h>

#include "common/log.h"

#define RETRY_PAUSE_US (10 * US_PER_MS)
#define MAX_ABORTS 5 /* of a read, which then fails alone */

static const char *const kind_names[] = {
    [COMMAND_CONNECT] = "connect",
    [COMMAND_RESERVE] = "reserve",
    [COMMAND_FENCE] = "fence",
    [COMMAND_RECHECK] = "recheck",
    [COMMAND_POLL] = "poll",
    [COMMAND_READ] = "read",
    [COMMAND_WRITE] = "write",
    [COMMAND_DISCARD] = "discard",
    [COMMAND_FLUSH] = "flush",
    [COMMAND_RESIZE] = "resize",
    [COMMAND_MESSAGE] = "message",
    [COMMAND_FIND_MAILBOX] = "search for a mailbox",
    [COMMAND_MAILBOX_STATUS] = "mailbox status",
};

/* The heartbeats would fill the log. */
static bool is_worth_logging(const struct job *job)
{
    return job->command.kind != COMMAND_POLL && job->command.kind != COMMAND_MAILBOX_STATUS;
}

static bool waits_for_mailbox(const struct job *job)
{
    enum command_kind kind = job->command.kind;
    return kind == COMMAND_MESSAGE || kind == COMMAND_MAILBOX_STATUS ||
           kind == COMMAND_FIND_MAILBOX || kind == COMMAND_FENCE;
}

static void send(struct dispatch *dispatch, struct job *job)
{
    const struct health *health = dispatch->health;
    if (job->role == ROLE_CHECK ? health_is_connected(health) : health_trusts_lun(health))
        dispatch->transport->operations->start(dispatch->transport, &job->command);
    else
        g_queue_push_tail_link(&dispatch->held, &job->waiting_link);
}

void dispatch_start(struct dispatch *dispatch, struct job *job, uint64_t now)
{
    assert(!job->in_flight);
    job->in_flight = true;
    job->in_flight_link = job->waiting_link = (GList){.data = job};
    job->number = ++dispatch->started;
    job->started_us = now;
    job->aborts = 0;
    job->command.done = 0;
    g_queue_push_tail_link(&dispatch->in_flight, &job->in_flight_link);
    dispatch->write_jobs += job->role == ROLE_WRITE;
    if (is_worth_logging(job))
        log_debug("volume: command %" PRIu64 ": %s, %" PRIu64 " bytes at %" PRIu64, job->number,
                  kind_names[job->command.kind], job->command.length, job->command.offset);
    send(dispatch, job);
}

static void finish(struct dispatch *dispatch, struct job *job, uint64_t now)
{
    g_queue_unlink(&dispatch->in_flight, &job->in_flight_link);
    dispatch->write_jobs -= job->role == ROLE_WRITE;
    job->in_flight = false;
    if (is_worth_logging(job) || !job_is_done(job))
        log_debug("volume: command %" PRIu64 ", after %" PRIu64 " us: %s", job->number,
                  now - job->started_us, job_is_done(job) ? "done" : job->command.problem.text);
    if (job->command.result == RESULT_LOST)
        health_note(dispatch->health, EVENT_CONNECTION_LOST, job->command.problem.text, now);
    job->end(job, now);
}

static struct job *pop(GQueue *list)
{
    GList *link = g_queue_pop_head_link(list);
    return link ? link->data : NULL;
}

static void cancel_waiting(struct dispatch *dispatch, uint64_t now)
{
    for (struct job *job; (job = pop(&dispatch->held) ?: pop(&dispatch->retrying));) {
        job->command.result = fail(&job->command.problem, RESULT_LOST, "the connection was closed");
        finish(dispatch, job, now);
    }
}

void dispatch_resume(struct dispatch *dispatch, uint64_t now, uint64_t *deadline_us)
{
    if (!health_is_connected(dispatch->health))
        cancel_waiting(dispatch, now);
    while (dispatch->held.head && health_trusts_lun(dispatch->health))
        send(dispatch, pop(&dispatch->held));
    while (dispatch->retrying.head) {
        const struct job *job = dispatch->retrying.head->data;
        if (now < job->retry_us) {
            *deadline_us = MIN(*deadline_us, job->retry_us);
            break;
        }
        send(dispatch, pop(&dispatch->retrying));
    }
}

/* Each part has a deadline of its own: a discard of many gigabytes is slow, and not stuck. */
static void go_on(struct dispatch *dispatch, struct job *job, uint64_t now)
{
    job->started_us = now;
    g_queue_unlink(&dispatch->in_flight, &job->in_flight_link);
    g_queue_push_tail_link(&dispatch->in_flight, &job->in_flight_link);
    if (job->command.kind == COMMAND_DISCARD)
        health_note(dispatch->health, EVENT_PROGRESS, NULL, now);
    send(dispatch, job);
}

static bool goes_again(struct job *job)
{
    switch (job->command.result) {
    case RESULT_BUSY:
        return true;
    case RESULT_ABORTED:
        job->command.result = RESULT_FAILED;
        return ++job->aborts <= MAX_ABORTS;
    case RESULT_FAILED:
        return job->retries > 0 && job->retries--;
    default:
        return false;
    }
}

void dispatch_check_paths(struct dispatch *dispatch, uint64_t now, uint64_t *deadline_us)
{
    struct transport *transport = dispatch->transport;
    struct health *health = dispatch->health;
    for (int path; (path = health_next_path_check(health, now, deadline_us)) != NO_PATH;)
        transport->operations->check_path(transport, (unsigned)path,
                                          health->paths.each[path].trust == TRUST_DISPROVEN);
}

static void collect_findings(struct dispatch *dispatch, uint64_t now)
{
    struct transport *transport = dispatch->transport;
    struct path_finding finding;
    while (transport->path_count > 1 && transport->operations->next_finding(transport, &finding))
        health_note_finding(dispatch->health, &finding, now);
}

struct transport_news dispatch_service(struct dispatch *dispatch,
                                       const struct pollfd watched[TRANSPORT_POLL_FDS],
                                       uint64_t now)
{
    struct transport *transport = dispatch->transport;
    /* First the news, which may put the answers in doubt. */
    struct transport_news news = transport->operations->service(transport, watched);
    if (news.ousting && dispatch->health->state != HEALTH_OUSTED)
        health_note(dispatch->health, EVENT_OUSTED, news.ousting, now);
    if (news.loss)
        health_note(dispatch->health, EVENT_CONNECTION_LOST, news.loss, now);
    if (news.changed)
        health_note(dispatch->health, EVENT_TARGET_CHANGED, NULL, now);
    dispatch->heard_us = news.heard_us;
    collect_findings(dispatch, now);

    for (struct job *job; (job = (struct job *)transport->operations->next_ended(transport));) {
        if (job->command.result == RESULT_PARTLY_DONE) {
            go_on(dispatch, job, now);
        } else if (goes_again(job)) {
            job->retry_us = now + RETRY_PAUSE_US;
            g_queue_push_tail_link(&dispatch->retrying, &job->waiting_link);
        } else {
            finish(dispatch, job, now);
        }
    }
    return news;
}

struct health_load dispatch_load(const struct dispatch *dispatch)
{
    struct health_load load = {
        .commands = dispatch->in_flight.length,
        .unheld_commands = dispatch->in_flight.length - dispatch->held.length,
        .write_commands = dispatch->write_jobs,
        .oldest_data_command_us = UINT64_MAX,
        .oldest_mailbox_command_us = UINT64_MAX,
        .heard_us = dispatch->heard_us,
    };
    /* This ends soon, since few are to the mailbox. One behind a data command is not to blame. */
    for (const GList *link = dispatch->in_flight.head; link; link = link->next) {
        const struct job *job = link->data;
        if (!waits_for_mailbox(job)) {
            load.oldest_data_command_us = job->started_us;
            break;
        }
        load.oldest_mailbox_command_us = MIN(load.oldest_mailbox_command_us, job->started_us);
    }
    return load;
}

void dispatch_note_write_failure(struct dispatch *dispatch, const struct job *job, uint64_t now)
{
    if (job->command.result == RESULT_LOST)
        return;
    struct error reason;
    error_set(&reason, "the target cannot store writes: %s", job->command.problem.text);
    health_note(dispatch->health, EVENT_WRITE_FAILED, reason.text, now);
}
