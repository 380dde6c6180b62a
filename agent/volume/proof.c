#include "agent/volume/proof.h"

#include <assert.h>
#include <string.h>

/* A proof needs a write that changes something, and each try holds the others up. */
#define TRIES_PER_FLUSH 4
#define LOOKAHEAD 64

/* A passing error looks just like a mismatch. */
#define SEE_RETRIES 2

/* An OPEN of ours from a lost connection may take the number first. */
#define MAX_OPENS 3

static job_end end_step;

static struct command command_for(struct proof *proof, enum proof_step step)
{
    uint64_t instance = proof->mailbox->found.status.instance;
    switch (step) {
    case PROOF_READ:
    case PROOF_WRITE:
        return (struct command){.kind = step == PROOF_READ ? COMMAND_READ : COMMAND_WRITE,
                                .offset = proof->offset,
                                .length = proof->length,
                                .data = proof->sectors};
    case PROOF_SEE_OLD:
    case PROOF_SEE_NEW:
        wire_put_proof_message(proof->message, instance,
                               &(struct wire_proof){proof->offset, proof->length,
                                                    wire_hash(proof->sectors, proof->length)});
        return mailbox_message(proof->mailbox, proof->message, WIRE_HEADER_SIZE + WIRE_PROOF_SIZE);
    case PROOF_OPEN:
        return mailbox_message(proof->mailbox, proof->message,
                               wire_put_open_message(proof->message, instance,
                                                     proof->status.epoch + 1,
                                                     mailbox_key(proof->mailbox)));
    case PROOF_POLL:
        return (struct command){.kind = COMMAND_POLL};
    default:
        return (struct command){.kind = COMMAND_MAILBOX_STATUS, .data = &proof->status};
    }
}

static void take_step(struct proof *proof, enum proof_step step, uint64_t now)
{
    proof->step = step;
    if (step == PROOF_NONE) {
        /* The piece goes again in the ordinary way, and in the lane that is now right for it. */
        queue_set_mailbox(proof->queue, proof->mailbox->state == MAILBOX_READY);
        queue_resend(proof->queue);
        return;
    }
    proof->job = job_new(command_for(proof, step), ROLE_WRITE, end_step, proof);
    if (step == PROOF_SEE_OLD || step == PROOF_SEE_NEW)
        proof->job.retries = SEE_RETRIES;
    dispatch_start(proof->dispatch, &proof->job, now);
}

/* By the hash, not the bytes: a user can make two contents that bass-target cannot tell apart. */
static bool would_show(const struct proof *proof)
{
    uint8_t after[sizeof proof->sectors];
    memcpy(after, proof->sectors, proof->length);
    memcpy(after + (proof->piece->offset - proof->offset), proof->piece->data,
           proof->piece->length);
    return wire_hash(after, proof->length) != wire_hash(proof->sectors, proof->length);
}

static enum proof_step step_after(struct proof *proof, const struct job *job, uint64_t now)
{
    struct volume_mailbox *mailbox = proof->mailbox;
    const struct piece *piece = proof->piece;
    uint8_t *bytes = proof->sectors + (piece->offset - proof->offset);
    bool done = job_is_done(job);
    switch (proof->step) {
    case PROOF_READ:
        return done && would_show(proof) ? PROOF_SEE_OLD : PROOF_NONE;
    case PROOF_SEE_OLD:
        memcpy(bytes, piece->data, piece->length);
        return done ? PROOF_WRITE : PROOF_EXPLAIN;
    case PROOF_WRITE:
        return done ? PROOF_SEE_NEW : PROOF_NONE;
    case PROOF_SEE_NEW:
        return done ? PROOF_READ_EPOCH : PROOF_EXPLAIN;
    case PROOF_EXPLAIN:
        if (mailbox_still_answers(mailbox, job, now))
            mailbox_reject(mailbox, now);
        return PROOF_NONE;
    case PROOF_READ_EPOCH:
        return mailbox_still_answers(mailbox, job, now) ? PROOF_OPEN : PROOF_NONE;
    case PROOF_OPEN:
        if (done)
            return PROOF_POLL;
        if (++proof->opens < MAX_OPENS)
            return PROOF_READ_EPOCH;
        mailbox_give_up(mailbox, "the mailbox cannot be opened", now);
        return PROOF_NONE;
    default:
        if (done)
            mailbox_note_proven(mailbox, proof->status.epoch + 1);
        return PROOF_NONE;
    }
}

static void end_step(struct job *job, uint64_t now)
{
    struct proof *proof = job->owner;
    if (proof->step == PROOF_WRITE && !job_is_done(job))
        dispatch_note_write_failure(proof->dispatch, job, now);
    /* A ping may have found the mailbox gone. */
    bool goes_on = job->command.result != RESULT_LOST && proof->mailbox->state == MAILBOX_UNPROVEN;
    take_step(proof, goes_on ? step_after(proof, job, now) : PROOF_NONE, now);
}

/* One that the target cannot have seen, with nothing else due in its block. */
static struct piece **find_fresh_piece(struct proof *proof)
{
    struct piece **place = &proof->queue->lanes[LANE_SECTORS].head;
    for (int i = 0; *place && i < LOOKAHEAD; place = &(*place)->next_in_lane, i++) {
        const struct piece *piece = *place;
        if (queue_is_behind_barrier(proof->queue, piece->sequence))
            break;
        if (!piece->ever_sent && (!piece->older || piece->older->settled) &&
            discards_let_pass(proof->discards, piece))
            return place;
    }
    return NULL;
}

static void start(struct proof *proof, struct piece **place, uint64_t now)
{
    const struct piece *piece = proof->piece = queue_take(proof->queue, place);
    uint32_t unit = dispatch_lun(proof->dispatch)->write_unit;
    proof->offset = round_down(piece->offset, unit);
    proof->length = round_up(piece->offset + piece->length, unit) - proof->offset;
    proof->opens = 0;
    proof->tries++;
    cache_forget(proof->cache, piece->offset, piece->length);
    take_step(proof, PROOF_READ, now);
}

bool proof_holds_writes(struct proof *proof, uint64_t now)
{
    if (proof_is_running(proof) || proof->mailbox->state != MAILBOX_UNPROVEN)
        return proof_is_running(proof);
    assert(!proof->queue->has_mailbox);
    if (proof->tries_since_sequence != proof->queue->durable_sequence)
        proof_reset(proof);

    struct piece **place = proof->tries < TRIES_PER_FLUSH ? find_fresh_piece(proof) : NULL;
    if (!place)
        return false;
    /* It holds all other writes, which a read may wait for, so it must not defer to such a read. */
    (*place)->wanted = true;
    if (sector_lane_is_idle(proof->sector_lane) && reads_let_pass(proof->reads, *place))
        start(proof, place, now);
    return true;
}

void proof_reset(struct proof *proof)
{
    proof->tries = 0;
    proof->tries_since_sequence = proof->queue->durable_sequence;
}
