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

void flushes_submit_barrier(struct flushes *flushes, struct request *request)
{
    struct queue *queue = flushes->queue;
    /* A replayed discard would undo later writes for a while, which a barrier's replay must not. */
    bool has_discards = discards_first(flushes->discards) != UINT64_MAX;
    if (queue_is_flushed(queue) || queue_has_barrier(queue) || has_discards) {
        flushes_submit(flushes, request);
        return;
    }
    log_debug("volume: a barrier follows piece %" PRIu64, queue->last_sequence);
    queue_add_barrier(queue);
    stats_add(&flushes->stats->barriers, 1);
    request_answer(request, 0, NULL);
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

void flushes_set_hurry(struct flushes *flushes, bool in_a_hurry)
{
    flushes->in_a_hurry = in_a_hurry;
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
    if (flushes->in_a_hurry)
        sequence = MIN(sequence, queue->last_sequence);

    /* Only a batch can carry a barrier. All else that is behind one waits for a flush up to it. */
    const struct piece *next_sectors = queue->lanes[LANE_SECTORS].head;
    if (next_sectors && queue_is_behind_barrier(queue, next_sectors->sequence))
        return MIN(sequence, queue->barrier_sequence);
    return sequence != UINT64_MAX && queue_is_behind_barrier(queue, sequence)
               ? queue->barrier_sequence
               : sequence;
}

bool flush_is_wanted(const struct flushes *flushes, uint64_t now, uint64_t *deadline_us)
{
    if (!queue_is_flushed(flushes->queue) && now < flushes->due_us)
        *deadline_us = MIN(*deadline_us, flushes->due_us);
    return worthwhile_sequence(flushes, now) != UINT64_MAX;
}

static uint64_t coverable_sequence(const struct flushes *flushes)
{
    return queue_flushable(flushes->queue, discards_first_unstored(flushes->discards) - 1);
}

bool flush_can_confirm_barrier(const struct flushes *flushes)
{
    return !flushes->in_flight && coverable_sequence(flushes) >= flushes->queue->barrier_sequence;
}

void flush_begin_now(struct flushes *flushes)
{
    assert(!flushes->in_flight);
    flushes->in_flight = true;
    flushes->covered_sequence = coverable_sequence(flushes);
    flushes->marked_sequence = 0;
}

static bool can_begin(const struct flushes *flushes, uint64_t now)
{
    uint64_t wanted = worthwhile_sequence(flushes, now);
    return !flushes->in_flight && wanted != UINT64_MAX && coverable_sequence(flushes) >= wanted;
}

bool flush_begin(struct flushes *flushes, uint64_t now)
{
    if (!can_begin(flushes, now))
        return false;
    flush_begin_now(flushes);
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
    flushes->has_flushed_lun |= job_is_done(job);
    flush_end(flushes, job_is_done(job), now);
}

/*
 * Without a write cache, a target may still put off a discard, or hold what a bass-target left
 * unsynced. A write that equals that content is not even sent.
 */
static bool needs_command(const struct flushes *flushes)
{
    return !dispatch_lun(flushes->dispatch)->writes_are_durable || !flushes->has_flushed_lun ||
           discards_first(flushes->discards) <= flushes->covered_sequence;
}

/*
 * tgt without a write cache syncs its whole store after each write, so one that is still in flight
 * may bring the error of one that has ended.
 */
static bool begin_after_writes_in_flight(struct flushes *flushes, struct sector_lane *sectors,
                                         uint64_t now)
{
    if (!flushes->marked_sequence && can_begin(flushes, now)) {
        flushes->marked_sequence = coverable_sequence(flushes);
        sector_lane_mark(sectors);
    }
    uint64_t marked_sequence = flushes->marked_sequence;
    if (!marked_sequence || sectors->marked_writes > 0)
        return false;
    flush_begin_now(flushes);
    if (!sector_lane_is_idle(sectors))
        flushes->covered_sequence = MIN(flushes->covered_sequence, marked_sequence);
    return true;
}

void flush_send_to_data_lun(struct flushes *flushes, struct sector_lane *sectors, uint64_t now,
                            uint64_t *deadline_us)
{
    if (!flush_is_wanted(flushes, now, deadline_us))
        return;
    bool writes_through = dispatch_lun(flushes->dispatch)->writes_are_durable;
    if (writes_through ? !begin_after_writes_in_flight(flushes, sectors, now)
                       : !flush_begin(flushes, now))
        return;
    if (!needs_command(flushes)) {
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

void flushes_replay(struct flushes *flushes)
{
    flushes->has_flushed_lun = false;
    flushes->marked_sequence = 0;
}
