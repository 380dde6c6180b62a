#include "agent/volume/mailbox.h"

#include <assert.h>
#include <string.h>

#include "agent/config/options.h"
#include "common/log.h"

#define SEARCH_INTERVAL_US (2 * US_PER_SECOND)

/* With doubling pauses, for some minutes. tgt says nothing when a new LUN gets its product ID. */
#define SEARCHES_AFTER_CHANGE 9

/* With HEALTH_LATE_US, how soon a hung bass-target is noticed while nothing is written. */
#define PING_INTERVAL_US (2 * US_PER_SECOND)

#define MAX_GARBLED_BATCHES 2

static void show_barriers(const struct volume_mailbox *mailbox)
{
    if (!mailbox_is_found(mailbox))
        feature_set(mailbox->barriers, FEATURE_ON, "idle without a mailbox");
    else if (mailbox->found.status.newest_version < WIRE_BARRIER_VERSION)
        feature_set(mailbox->barriers, FEATURE_OFF,
                    "this bass-target is too old for them; upgrade it for faster syncs");
    else
        feature_set(mailbox->barriers, FEATURE_ON, "a sync takes one round trip");
}

void mailbox_report_barriers(struct volume_mailbox *mailbox, struct feature *barriers)
{
    mailbox->barriers = barriers;
    show_barriers(mailbox);
}

static void show_fingerprints(const struct volume_mailbox *mailbox)
{
    if (!mailbox_is_found(mailbox))
        feature_set(mailbox->fingerprints, FEATURE_ON, "idle without a mailbox");
    else if (!mailbox_key(mailbox))
        feature_set(mailbox->fingerprints, FEATURE_OFF,
                    "this bass-target is too old to check them; upgrade it to send fewer bytes");
    else
        feature_set(mailbox->fingerprints, FEATURE_ON, "for 20 times as much data as memory");
}

static void show(struct volume_mailbox *mailbox)
{
    if (mailbox->fingerprints)
        show_fingerprints(mailbox);
    if (mailbox->barriers)
        show_barriers(mailbox);
    struct feature *feature = mailbox->feature;
    const struct mailbox_finding *found = &mailbox->found;
    if (dispatch_lun(mailbox->dispatch)->writes_any_bytes)
        feature_set(feature, FEATURE_OFF, "the source is able to write any bytes without one");
    else if (mailbox->is_late)
        feature_set(feature, FEATURE_FAILED,
                    "bass-target does not answer; check or restart it on the storage host");
    else if (mailbox->state == MAILBOX_READY)
        feature_set(feature, FEATURE_ON, "%s", found->name);
    else if (mailbox->state == MAILBOX_UNPROVEN)
        feature_set(feature, FEATURE_PENDING, "found at %s; the first write will test it",
                    found->name);
    else if (mailbox->state == MAILBOX_SOUGHT)
        feature_set(feature, FEATURE_PENDING, "looking for it again");
    else
        feature_set(feature, mailbox->state == MAILBOX_BROKEN ? FEATURE_FAILED : FEATURE_OFF,
                    "%s; writes go as sectors", found->reason.text);
}

static void set_state(struct volume_mailbox *mailbox, enum mailbox_state state)
{
    /* At the start, the mount says so itself. */
    if (state == MAILBOX_BROKEN && mailbox->state != state && mailbox->was_announced)
        log_warning("%s; writes go as sectors", mailbox->found.reason.text);
    mailbox->state = state;
    mailbox->was_announced = true;
    show(mailbox);
}

static enum mailbox_state state_without_one(const struct volume_mailbox *mailbox)
{
    return mailbox->wanted >= 0 || mailbox->history.opened ? MAILBOX_BROKEN : MAILBOX_ABSENT;
}

static uint64_t next_search_us(const struct volume_mailbox *mailbox, uint64_t now)
{
    if (mailbox->state == MAILBOX_BROKEN)
        return now + SEARCH_INTERVAL_US;
    if (mailbox->searches_left == 0)
        return UINT64_MAX;
    return now + (SEARCH_INTERVAL_US << (SEARCHES_AFTER_CHANGE - mailbox->searches_left) >> 1);
}

void mailbox_adopt(struct volume_mailbox *mailbox, const struct mailbox_finding *finding,
                   uint64_t now)
{
    if (mailbox->wanted == MAILBOX_OFF) {
        error_set(&mailbox->found.reason, "mailbox=off");
        mailbox->search_due_us = UINT64_MAX;
        set_state(mailbox, MAILBOX_ABSENT);
        return;
    }
    if (finding->presence == MAILBOX_NOT_SOUGHT) {
        /* Writes to the first block, beside the search, can make it miss its own mailbox. */
        if (mailbox_is_found(mailbox))
            mailbox->searches_left = SEARCHES_AFTER_CHANGE;
        mailbox->search_due_us = now;
        set_state(mailbox, mailbox_is_found(mailbox) ? MAILBOX_SOUGHT : mailbox->state);
        return;
    }
    mailbox->found = *finding;
    mailbox->heard_us = now;
    set_state(mailbox, finding->presence == MAILBOX_FOUND      ? MAILBOX_UNPROVEN
                       : finding->presence == MAILBOX_UNUSABLE ? MAILBOX_BROKEN
                                                               : state_without_one(mailbox));
    mailbox->search_due_us = next_search_us(mailbox, now);
}

void mailbox_note_target_changed(struct volume_mailbox *mailbox, uint64_t now)
{
    if (mailbox->wanted == MAILBOX_OFF)
        return;
    mailbox->searches_left = SEARCHES_AFTER_CHANGE;
    mailbox->search_due_us = now;
}

void mailbox_note_late(struct volume_mailbox *mailbox, bool is_late)
{
    /* With no mailbox, it is only a search among many LUNs that takes its time. */
    is_late &= mailbox->state != MAILBOX_ABSENT;
    if (is_late == mailbox->is_late)
        return;
    if (is_late)
        log_warning("bass-target does not answer");
    mailbox->is_late = is_late;
    show(mailbox);
}

static void end_search(struct job *job, uint64_t now)
{
    struct volume_mailbox *mailbox = job->owner;
    assert(!mailbox_is_found(mailbox));
    if (job_is_done(job))
        mailbox_adopt(mailbox, &mailbox->search.finding, now);
    else
        mailbox->search_due_us = now + SEARCH_INTERVAL_US;
}

static void end_ping(struct job *job, uint64_t now)
{
    struct volume_mailbox *mailbox = job->owner;
    mailbox->heard_us = now;
    if (mailbox_is_found(mailbox) && mailbox->pinged_instance == mailbox->found.status.instance)
        mailbox_still_answers(mailbox, job, now);
}

void mailbox_watch(struct volume_mailbox *mailbox, uint64_t now, uint64_t *deadline_us)
{
    bool is_found = mailbox_is_found(mailbox);
    if (mailbox->search_job.in_flight || mailbox->ping_job.in_flight)
        return;
    uint64_t due_us = is_found ? mailbox->heard_us + PING_INTERVAL_US : mailbox->search_due_us;
    if (now < due_us) {
        *deadline_us = MIN(*deadline_us, due_us);
    } else if (is_found) {
        mailbox->pinged_instance = mailbox->found.status.instance;
        mailbox->ping_job =
            job_new((struct command){.kind = COMMAND_MAILBOX_STATUS, .data = &mailbox->ping_status},
                    ROLE_READ, end_ping, mailbox);
        mailbox->ping_job.retries = 1;
        dispatch_start(mailbox->dispatch, &mailbox->ping_job, now);
    } else {
        mailbox->searches_left -= mailbox->searches_left > 0;
        mailbox->search.history = mailbox->history;
        mailbox->search_job =
            job_new((struct command){.kind = COMMAND_FIND_MAILBOX, .data = &mailbox->search},
                    ROLE_READ, end_search, mailbox);
        dispatch_start(mailbox->dispatch, &mailbox->search_job, now);
    }
}

bool mailbox_is_in_place(const struct volume_mailbox *mailbox, const struct job *job,
                         struct error *why_not)
{
    const struct wire_status *status = job->command.data;
    const char *name = mailbox->found.name;
    if (!job_is_done(job))
        return fail(why_not, false, "bass-target does not answer at %s (%s)", name,
                    job->command.problem.text);
    if (status->instance != mailbox->found.status.instance)
        return fail(why_not, false, "bass-target has restarted");
    if (status->volume_size < dispatch_lun(mailbox->dispatch)->size)
        return fail(why_not, false, "the store of the mailbox at %s is smaller than the LUN", name);
    return true;
}

static void lose(struct volume_mailbox *mailbox, enum mailbox_state state, uint64_t now)
{
    if (mailbox->state == MAILBOX_READY)
        health_note(mailbox->health, EVENT_MAILBOX_LOST, NULL, now);
    set_state(mailbox, state);
}

void mailbox_give_up(struct volume_mailbox *mailbox, const char *reason, uint64_t now)
{
    error_set(&mailbox->found.reason, "%s", reason);
    lose(mailbox, MAILBOX_BROKEN, now);
    mailbox->search_due_us = now + SEARCH_INTERVAL_US;
}

void mailbox_reject(struct volume_mailbox *mailbox, uint64_t now)
{
    mailbox->history.rejected[mailbox->rejections++ % MAILBOX_MAX_REJECTED] =
        mailbox->found.status.instance;
    error_set(&mailbox->found.reason, "the mailbox at %s does not reach this LUN's storage",
              mailbox->found.name);
    lose(mailbox, state_without_one(mailbox), now);
    mailbox->search_due_us = now; /* another may */
}

bool mailbox_still_answers(struct volume_mailbox *mailbox, const struct job *job, uint64_t now)
{
    struct error why_not;
    if (mailbox_is_in_place(mailbox, job, &why_not))
        return true;
    if (job->command.result != RESULT_LOST)
        mailbox_give_up(mailbox, why_not.text, now);
    return false;
}

void mailbox_note_proven(struct volume_mailbox *mailbox, uint64_t epoch)
{
    assert(mailbox->state == MAILBOX_UNPROVEN);
    mailbox->found.status.epoch = epoch;
    mailbox->found.status.sequence = 0;
    mailbox->history.opened = mailbox->found.status.instance;
    mailbox->garbled_batches = 0;
    set_state(mailbox, MAILBOX_READY);
}

struct wire_header mailbox_next_header(struct volume_mailbox *mailbox)
{
    assert(mailbox->state == MAILBOX_READY);
    struct wire_status *status = &mailbox->found.status;
    return (struct wire_header){
        .version = MIN(status->newest_version, WIRE_NEWEST_VERSION),
        .instance = status->instance,
        .epoch = status->epoch,
        .sequence = ++status->sequence,
    };
}

void mailbox_note_batch_stored(struct volume_mailbox *mailbox, uint64_t now)
{
    mailbox->garbled_batches = 0;
    mailbox->heard_us = now;
}

bool mailbox_diagnose(struct volume_mailbox *mailbox, const struct job *job, uint64_t now)
{
    const struct wire_status *ours = &mailbox->found.status, *status = job->command.data;
    /* A ping may have found out first. */
    if (mailbox->state != MAILBOX_READY || !mailbox_still_answers(mailbox, job, now))
        return false;
    if (status->epoch != ours->epoch) {
        health_note(mailbox->health, EVENT_CONNECTION_LOST, "another agent has opened the mailbox",
                    now);
        return false;
    }

    uint32_t result = status->sequence == ours->sequence ? status->result : WIRE_MALFORMED;
    if (result == WIRE_HASH_MISMATCH)
        return true;
    if (result == WIRE_MALFORMED && ++mailbox->garbled_batches > MAX_GARBLED_BATCHES) {
        mailbox_reject(mailbox, now);
        return false;
    }
    struct error reason = {"the target failed to deliver a batch"};
    if (result == WIRE_IO_ERROR)
        error_set(&reason, "bass-target cannot store writes: %s",
                  strerror((int)status->error_number));
    health_note(mailbox->health, EVENT_WRITE_FAILED, reason.text, now);
    return false;
}

struct command mailbox_message(const struct volume_mailbox *mailbox, uint8_t *message,
                               size_t length)
{
    size_t padded = round_up(length, mailbox->found.message_unit);
    memset(message + length, 0, padded - length);
    return (struct command){.kind = COMMAND_MESSAGE, .length = padded, .data = message};
}
