/*
 * Everything that interrupts the flow of commands. It all goes the same way: stop sending, let
 * the commands in flight end, run an errand if need be, and put the queue in order.
 */
#include <errno.h>
#include <string.h>

#include "agent/volume/disk_state.h"
#include "common/log.h"

#define CONNECT_INTERVAL_US (250 * US_PER_MS)
#define SEARCH_INTERVAL_US (2 * US_PER_SECOND)

/* A failed write is replayed at once, then ever more slowly. Waiters see the third failure. */
#define FAILURES_TOLERATED 2
#define REPLAY_PAUSE_US (100 * US_PER_MS)
#define MAX_REPLAY_PAUSE_US US_PER_SECOND

/* A proof needs a write that changes something, and each try holds the others up. */
#define PROOF_TRIES_PER_FLUSH 4
#define PROOF_LOOKAHEAD 64

bool recovery_is_failing(const struct disk *disk)
{
    return disk->failures > FAILURES_TOLERATED;
}

void recovery_note_failure(struct disk *disk, const struct order *order)
{
    if (order->outcome == OUTCOME_LOST)
        return;
    disk->write_failed = true;
    error_set(&disk->trouble, "the target cannot store writes: %s", order_problem(order));
}

/* The target's cache may have lost anything that no flush has covered. */
static void replay(struct disk *disk)
{
    known_forget_all(&disk->known);
    packer_forget(disk->packer);
    if (disk->queue.oldest)
        stats_add(&disk->stats->replays, 1);
    queue_replay(&disk->queue);
    disk->refused_pieces = 0;
    disk->batch_failed = disk->write_failed = false;
}

static void replay_after_failure(struct disk *disk, uint64_t now)
{
    stats_add(&disk->stats->target_errors, 1);
    replay(disk);
    disk->writes_resume_us = now + MIN(disk->failures * REPLAY_PAUSE_US, MAX_REPLAY_PAUSE_US);
    if (++disk->failures == FAILURES_TOLERATED + 1)
        log_error("%s", disk->trouble.text);
    if (recovery_is_failing(disk)) {
        feature_set(&disk->stats->features.target, FEATURE_FAILED, "%s", disk->trouble.text);
        requests_fail_writers(disk);
    }
}

static void note_link_down(struct disk *disk, uint64_t now)
{
    if (disk->down_since_us)
        return;
    disk->down_since_us = now;
    const char *reason = session_loss(disk->link.session);
    log_warning("lost the target: %s", reason);
    feature_set(&disk->stats->features.target, FEATURE_FAILED, "reconnecting: %s", reason);
}

static struct piece *find_fresh_piece(struct disk *disk)
{
    struct piece *piece = disk->queue.lanes[LANE_SECTORS].head;
    for (int i = 0; piece && i < PROOF_LOOKAHEAD; piece = piece->next_in_lane, i++)
        if (!piece->ever_sent && (!piece->older || piece->older->settled))
            return piece;
    return NULL;
}

/* After a change of LUNs: at once, and then ever more rarely, for some minutes. */
static uint64_t next_search_us(const struct disk *disk)
{
    const struct link *link = &disk->link;
    unsigned done = LINK_SEARCHES_AFTER_CHANGE - link->searches_left;
    if (done == 0)
        return 0;
    if (link->mailbox_state == MAILBOX_BROKEN)
        return disk->errand_ended_us + SEARCH_INTERVAL_US;
    if (link->mailbox_state == MAILBOX_ABSENT && link->searches_left > 0)
        return disk->errand_ended_us + (SEARCH_INTERVAL_US << (done - 1));
    return UINT64_MAX;
}

static enum errand_kind choose_errand(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    const struct link *link = &disk->link;
    if (!link_is_up(link))
        return ERRAND_CONNECT;
    if (disk->batch_failed)
        return ERRAND_DIAGNOSE;

    const struct request *chore = disk->chores.head ? disk->chores.head->data : NULL;
    if (chore && chore->sequence <= disk->queue.durable_sequence)
        return chore->kind == REQUEST_GROW ? ERRAND_GROW : ERRAND_DISCARD;
    if (disk->ending || disk->config.inspecting || link->mailbox_state == MAILBOX_READY)
        return ERRAND_NONE;

    uint64_t search_due_us = next_search_us(disk);
    if (now >= search_due_us)
        return ERRAND_SEARCH;
    wake_by(deadline_us, search_due_us);
    if (link->mailbox_state == MAILBOX_UNPROVEN && disk->proof_tries < PROOF_TRIES_PER_FLUSH &&
        now >= disk->writes_resume_us && find_fresh_piece(disk))
        return ERRAND_PROVE;
    return ERRAND_NONE;
}

static void brief(struct disk *disk, enum errand_kind kind, uint64_t now)
{
    struct errand *errand = &disk->errand;
    if (kind == ERRAND_CONNECT) {
        disk->connect_due_us = now + CONNECT_INTERVAL_US;
    } else if (kind == ERRAND_PROVE) {
        /* The piece stays pending, and is sent again in the ordinary way. */
        struct piece *piece = find_fresh_piece(disk);
        piece->ever_sent = piece->untrimmed = true;
        errand->offset = piece->offset;
        errand->length = piece->length;
        memcpy(errand->data, piece->data, piece->length);
        known_forget(&disk->known, piece->offset, piece->length);
        disk->proof_tries++;
    } else if (kind == ERRAND_DISCARD || kind == ERRAND_GROW) {
        struct request *chore = disk->chores.head->data;
        chore->started = true;
        errand->offset = chore->offset;
        errand->length = chore->length;
    }
    if (kind == ERRAND_DISCARD) {
        known_forget(&disk->known, errand->offset, errand->length);
        witnesses_forget(&disk->witnesses, errand->offset, errand->length);
    }
    witnesses_select(&disk->witnesses, &disk->queue, disk->link.witnesses);
}

/* Returns true if commands may be sent. */
bool recovery_step(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    if (!link_is_up(&disk->link))
        note_link_down(disk, now);
    if (disk->fenced)
        return false;
    if (disk->recheck_due) {
        if (disk->commands == disk->retries.length) {
            brief(disk, ERRAND_RECHECK, now);
            errand_start(disk, ERRAND_RECHECK);
        }
        return false;
    }
    if (disk->write_failed && !disk->batch_failed && link_is_up(&disk->link)) {
        if (disk->commands > 0)
            return false;
        replay_after_failure(disk, now);
    }

    enum errand_kind kind = choose_errand(disk, now, deadline_us);
    if (kind == ERRAND_NONE || disk->commands > 0)
        return kind == ERRAND_NONE;
    if (kind == ERRAND_CONNECT && now < disk->connect_due_us) {
        wake_by(deadline_us, disk->connect_due_us);
        return false;
    }
    brief(disk, kind, now);
    errand_start(disk, kind);
    return false;
}

static void finish_connect(struct disk *disk, const struct errand *errand)
{
    struct feature *target = &disk->stats->features.target;
    if (errand->result < 0) {
        if (strcmp(errand->error.text, disk->trouble.text) != 0)
            log_warning("%s", errand->error.text);
        disk->trouble = errand->error;
        disk->fenced = disk->link.fenced;
        feature_set(target, FEATURE_FAILED, "%s%s",
                    disk->fenced ? "" : "reconnecting: ", errand->error.text);
        return;
    }
    log_info("connected to the target again");
    feature_set(target, FEATURE_ON, "connected");
    stats_add(&disk->stats->reconnects, 1);
    replay(disk);
    disk->trouble.text[0] = '\0';
    disk->down_since_us = 0;
    disk->proof_tries = 0;
    /* Otherwise the clock runs on: a target that drops every connection makes no progress. */
    if (disk->timed_out)
        disk->progress_us = now_us();
    disk->timed_out = false;
}

static void finish_diagnosis(struct disk *disk, const struct errand *errand)
{
    disk->batch_failed = false;
    if (errand->result == BATCH_FAILED) {
        disk->write_failed = true;
        disk->trouble = errand->error;
    } else if (errand->result == BATCH_UNDELIVERED) {
        replay(disk);
    } else {
        batches_resend_refused(disk);
    }
}

static void finish_chore(struct disk *disk, const struct errand *errand)
{
    struct request *chore = disk->chores.head->data;
    chore->started = false;
    if (errand->result < 0 && chore->cookie && !link_is_up(&disk->link))
        return;

    disk->config.channel->size = disk->lun.size;
    if (errand->result < 0 && chore->kind == REQUEST_GROW)
        disk->config.channel->grow_error = errand->error;
    request_finish(disk, &disk->chores, chore, errand->result < 0 ? -EIO : 0);
}

void recovery_finish_errand(struct disk *disk)
{
    errand_join(disk);
    const struct errand *errand = &disk->errand;
    struct link *link = &disk->link;
    disk->lun = link->lun;
    disk->errand_ended_us = now_us();

    switch (errand->kind) {
    case ERRAND_CONNECT:
        finish_connect(disk, errand);
        break;
    case ERRAND_RECHECK:
        disk->recheck_due = false;
        break;
    case ERRAND_DIAGNOSE:
        finish_diagnosis(disk, errand);
        break;
    case ERRAND_DISCARD:
    case ERRAND_GROW:
        finish_chore(disk, errand);
        break;
    default:
        break;
    }
    bool has_written = errand->kind == ERRAND_PROVE || errand->kind == ERRAND_DISCARD;
    if (errand->result < 0 && has_written && disk->queue.oldest) {
        disk->write_failed = true;
        disk->trouble = errand->error;
    }

    bool has_mailbox = link->mailbox_state == MAILBOX_READY;
    if (has_mailbox != disk->queue.has_mailbox) {
        /* What bass-target has stored, only its own flush is sure to cover. */
        if (!has_mailbox && errand->kind == ERRAND_GROW)
            replay(disk);
        packer_forget(disk->packer);
        queue_set_mailbox(&disk->queue, has_mailbox);
    }
}
