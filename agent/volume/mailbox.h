/* Whether there is a mailbox that may be sent batches: looking for one, and keeping an eye on it.
 */
#pragma once

#include "agent/volume/dispatch.h"

enum mailbox_state {
    MAILBOX_SOUGHT, /* there was one before the reconnect */
    MAILBOX_ABSENT,
    MAILBOX_BROKEN,   /* there should be one: look again from time to time */
    MAILBOX_UNPROVEN, /* found, but no fresh write has been seen through it */
    MAILBOX_READY,
};

struct volume_mailbox {
    struct dispatch *dispatch;
    struct health *health;
    struct feature *feature;
    struct feature *barriers;     /* NULL unless a mailbox is all that they lack */
    struct feature *fingerprints; /* likewise */
    int wanted;                   /* the option `mailbox` */
    const struct wire_key *key;

    enum mailbox_state state;
    struct mailbox_finding found; /* with the epoch and the sequence as we last set them */
    struct mailbox_history history;
    unsigned rejections, garbled_batches;
    bool is_late, was_announced;

    struct job search_job;
    struct mailbox_search search;
    uint64_t search_due_us;
    unsigned searches_left; /* since the last change of LUNs */

    struct job ping_job;
    struct wire_status ping_status;
    uint64_t pinged_instance, heard_us;
};

/* Takes what the first connection, or the fence of a later one, has found. */
void mailbox_adopt(struct volume_mailbox *mailbox, const struct mailbox_finding *finding,
                   uint64_t now);

/* Searches, or asks an idle bass-target whether it is alive, when it is time to. */
void mailbox_watch(struct volume_mailbox *mailbox, uint64_t now, uint64_t *deadline_us);

/* From now on, keeps the feature in step with the mailbox. */
void mailbox_report_barriers(struct volume_mailbox *mailbox, struct feature *barriers);

void mailbox_note_target_changed(struct volume_mailbox *mailbox, uint64_t now);
void mailbox_note_late(struct volume_mailbox *mailbox, bool is_late);

static inline bool mailbox_is_found(const struct volume_mailbox *mailbox)
{
    return mailbox->state >= MAILBOX_UNPROVEN;
}

static inline bool mailbox_takes_barriers(const struct volume_mailbox *mailbox)
{
    return mailbox->state == MAILBOX_READY &&
           mailbox->found.status.newest_version >= WIRE_BARRIER_VERSION;
}

/* For OPEN and for the checks of spans. NULL unless a mailbox is found that takes a key. */
static inline const struct wire_key *mailbox_key(const struct volume_mailbox *mailbox)
{
    bool takes_key =
        mailbox_is_found(mailbox) && mailbox->found.status.newest_version >= WIRE_KEY_VERSION;
    return takes_key ? mailbox->key : NULL;
}

static inline bool mailbox_ping_is_in_flight(const struct volume_mailbox *mailbox)
{
    return mailbox->ping_job.in_flight;
}

/* Whether a job that read the status page got it from the bass-target that was found. */
bool mailbox_is_in_place(const struct volume_mailbox *mailbox, const struct job *job,
                         struct error *why_not);

/* As that, and gives the mailbox up if not. */
bool mailbox_still_answers(struct volume_mailbox *mailbox, const struct job *job, uint64_t now);

/* How a proof ends. */
void mailbox_note_proven(struct volume_mailbox *mailbox, uint64_t epoch);
void mailbox_give_up(struct volume_mailbox *mailbox, const char *reason, uint64_t now);
void mailbox_reject(struct volume_mailbox *mailbox, uint64_t now); /* while that bass-target runs */

/* The header of the next batch. */
struct wire_header mailbox_next_header(struct volume_mailbox *mailbox);
void mailbox_note_batch_stored(struct volume_mailbox *mailbox, uint64_t now);

/*
 * From a job that read the status page after the last batch had failed. Returns true if the hash
 * check refused that batch, which then wrote nothing. Anything else, it tells health.
 */
bool mailbox_diagnose(struct volume_mailbox *mailbox, const struct job *job, uint64_t now);

/* Pads a message in place, and makes the command that sends it. */
struct command mailbox_message(const struct volume_mailbox *mailbox, uint8_t *message,
                               size_t length);
