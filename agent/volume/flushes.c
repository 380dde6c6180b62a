#include "agent/volume/flushes.h"

#include <assert.h>
#include <inttypes.h>

#include "common/log.h"

/* Waiting writers go on in steps of this much, and reads get their turn in between. */
#define MIN_FLUSH_UNDER_PRESSURE MIB

void flushes_submit(struct flushes *flushes, struct request *request)
{
    if (queue_is_flushed(flushes->queue))
        request_answer(request, 0, NULL);
    else
        requests_add(&flushes->waiting, request)->sequence = flushes->queue->last_sequence;
}

void flushes_note_write(struct flushes *flushes, uint64_t now)
{
    if (!queue_is_flushed(flushes->queue))
        return;
    health_note(flushes->health, EVENT_PROGRESS, NULL, now);
    flushes->due_us = now + flushes->interval_us;
}

void flushes_set_pressure(struct flushes *flushes, bool under_pressure)
{
    flushes->under_pressure = under_pressure;
}

void flushes_end(struct flushes *flushes)
{
    flushes->ending = true;
}

/* The least that a flush must cover to be worth its round trip; UINT64_MAX if none is wanted. */
static uint64_t worthwhile_sequence(const struct flushes *flushes, uint64_t now)
{
    const struct queue *queue = flushes->queue;
    if (queue_is_flushed(queue))
        return UINT64_MAX;
    /* Only a flush makes room for more discards. */
    uint64_t sequence = discards_first(flushes->discards);
    if (flushes->waiting.head)
        sequence = MIN(sequence, requests_first(&flushes->waiting)->sequence);

    uint64_t enough = flushes->memory_limit / 4;
    if (flushes->under_pressure)
        enough = MIN(enough, MIN_FLUSH_UNDER_PRESSURE);
    if (queue->stored_memory >= enough || now >= flushes->due_us)
        return queue->durable_sequence + 1;
    return flushes->ending ? MIN(sequence, queue->last_sequence) : sequence;
}

bool flush_is_wanted(const struct flushes *flushes, uint64_t now, uint64_t *deadline_us)
{
    if (!queue_is_flushed(flushes->queue) && now < flushes->due_us)
        *deadline_us = MIN(*deadline_us, flushes->due_us);
    return worthwhile_sequence(flushes, now) != UINT64_MAX;
}

bool flush_begin(struct flushes *flushes, uint64_t now)
{
    uint64_t wanted = worthwhile_sequence(flushes, now);
    if (flushes->in_flight || wanted == UINT64_MAX)
        return false;
    uint64_t sequence = queue_flushable(flushes->queue);
    sequence = MIN(sequence, discards_first_unstored(flushes->discards) - 1);
    if (sequence < wanted)
        return false;
    flushes->in_flight = true;
    flushes->covered_sequence = sequence;
    return true;
}

static void answer_waiters(struct flushes *flushes, uint64_t durable_sequence, uint64_t now)
{
    *flushes->durable_sequence = durable_sequence;
    for (struct request *request; (request = requests_first(&flushes->waiting));) {
        if (request->sequence > durable_sequence)
            break;
        latency_record(&flushes->stats->flush_latency, now - request->arrived_us);
        requests_finish(&flushes->waiting, request, 0);
    }
}

/* The first and the last piece become samples: a copy of the LUN that is older lacks the last. */
static void free_durable_pieces(struct flushes *flushes, uint64_t sequence)
{
    bool is_first = true;
    for (struct piece *piece; (piece = queue_pop_durable(flushes->queue, sequence));) {
        samples_see_durable(flushes->samples, piece, is_first || piece->sequence == sequence);
        is_first = false;
        g_free(piece);
    }
}

void flush_end(struct flushes *flushes, bool succeeded, uint64_t now)
{
    assert(flushes->in_flight);
    flushes->in_flight = false;
    /* After a failed write, a reset or a change of LUNs, what a flush says is in doubt. */
    if (!succeeded || !health_trusts_flush(flushes->health))
        return;

    log_debug("volume: pieces up to %" PRIu64 " are durable", flushes->covered_sequence);
    stats_add(&flushes->stats->flushes, 1);
    health_note(flushes->health, EVENT_FLUSHED, NULL, now);
    flushes->due_us = now + flushes->interval_us;
    answer_waiters(flushes, flushes->covered_sequence, now);
    free_durable_pieces(flushes, flushes->covered_sequence);
    discards_note_durable(flushes->discards, flushes->covered_sequence);
}

static void end_job(struct job *job, uint64_t now)
{
    struct flushes *flushes = job->owner;
    if (!job_is_done(job))
        dispatch_note_write_failure(flushes->dispatch, job, now);
    flush_end(flushes, job_is_done(job), now);
}

void flush_send_to_data_lun(struct flushes *flushes, uint64_t now, uint64_t *deadline_us)
{
    if (!flush_is_wanted(flushes, now, deadline_us) || !flush_begin(flushes, now))
        return;
    if (dispatch_lun(flushes->dispatch)->writes_are_durable) {
        flush_end(flushes, true, now);
        *deadline_us = now; /* for whoever has waited for it */
        return;
    }
    flushes->job = job_new((struct command){.kind = COMMAND_FLUSH}, ROLE_WRITE, end_job, flushes);
    dispatch_start(flushes->dispatch, &flushes->job, now);
}

uint64_t flushes_oldest_us(const struct flushes *flushes)
{
    return requests_oldest_us(&flushes->waiting);
}

void flushes_fail(struct flushes *flushes)
{
    requests_fail(&flushes->waiting, UINT64_MAX);
}
