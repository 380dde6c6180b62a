#include "agent/volume/discards.h"

#include <assert.h>
#include <errno.h>

void discards_submit(struct discards *discards, struct request *request)
{
    const struct capabilities *lun = dispatch_lun(discards->dispatch);
    uint64_t offset = request->offset, length = request->length;
    bool valid = length > 0 && (offset | length) % lun->write_unit == 0 && offset < lun->size &&
                 length <= lun->size - offset;
    if (!lun->discards || !valid)
        request_answer(request, lun->discards ? -EINVAL : -EOPNOTSUPP, NULL);
    else
        requests_add(&discards->waiting, request)->sequence = queue_seal(discards->queue);
}

static void finish_first(struct discards *discards, int result)
{
    discards->stage = DISCARD_WAITING;
    requests_finish(&discards->waiting, requests_first(&discards->waiting), result);
}

static void end_discard(struct job *job, uint64_t now)
{
    struct discards *discards = job->owner;
    /* Again, for what a read has brought in meanwhile. */
    block_cache_forget(discards->cache, job->command.offset, job->command.length);
    discards->stage = DISCARD_STORED;
    if (job->command.result != RESULT_FAILED)
        return; /* if it was lost, a replay follows */
    if (!queue_is_empty(discards->queue))
        dispatch_note_write_failure(discards->dispatch, job, now);
    finish_first(discards, -EIO);
}

void discards_send(struct discards *discards, uint64_t now)
{
    struct request *request = requests_first(&discards->waiting);
    if (!request || discards->stage != DISCARD_WAITING ||
        request->sequence > discards->queue->durable_sequence)
        return;
    block_cache_forget(discards->cache, request->offset, request->length);
    samples_forget(discards->samples, request->offset, request->length);
    request->started = true;
    discards->stage = DISCARD_SENT;
    discards->job = job_new((struct command){.kind = COMMAND_DISCARD,
                                             .offset = request->offset,
                                             .length = request->length},
                            ROLE_WRITE, end_discard, discards);
    dispatch_start(discards->dispatch, &discards->job, now);
}

bool discards_let_pass(const struct discards *discards, const struct piece *piece)
{
    /* By whole blocks, since the rest of a piece's block may be read and written back with it. */
    uint64_t block = round_down(piece->offset, VOLUME_BLOCK);
    for (const GList *link = discards->waiting.head; link; link = link->next) {
        const struct request *discard = link->data;
        if (piece->sequence > discard->sequence && block < discard->offset + discard->length &&
            discard->offset < block + VOLUME_BLOCK)
            return false;
    }
    return true;
}

uint64_t discards_flush_needed(const struct discards *discards)
{
    const struct request *request = requests_first(&discards->waiting);
    bool needed = request && (discards->stage == DISCARD_STORED ||
                              request->sequence > discards->queue->durable_sequence);
    return needed ? request->sequence : UINT64_MAX;
}

void discards_note_flush_sent(struct discards *discards)
{
    if (discards->stage == DISCARD_STORED)
        discards->stage = DISCARD_FLUSHING;
}

void discards_note_flush_ended(struct discards *discards, bool succeeded)
{
    if (discards->stage != DISCARD_FLUSHING)
        return;
    if (succeeded)
        finish_first(discards, 0);
    else
        discards->stage = DISCARD_STORED;
}

void discards_replay(struct discards *discards)
{
    assert(discards->stage == DISCARD_WAITING || discards->stage == DISCARD_STORED);
    struct request *request = requests_first(&discards->waiting);
    discards->stage = DISCARD_WAITING;
    if (request && !request->reply)
        finish_first(discards, -EIO);
    else if (request)
        request->started = false;
}

uint64_t discards_fail(struct discards *discards, uint64_t limit_us)
{
    return requests_fail(&discards->waiting, limit_us);
}
