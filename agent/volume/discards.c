#include "agent/volume/discards.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#include "common/log.h"

/* With the sector lane and the reads, this stays under the 128 commands that tgt takes. */
#define MAX_IN_FLIGHT 8

/*
 * How much is answered ahead. The next flush waits for all of it, and if the target will not
 * discard after all, it has to be written as zeros, into a pool that may be nearly full.
 */
#define MAX_PROMISED 64
#define MAX_PROMISED_BYTES (256 * MIB)
#define MAX_PROMISED_BYTES_AT_FIRST (16 * MIB)

/* A promised discard is written as zeros after so many failures, or connections that it has cost.
 */
#define MAX_FAILURES 12
#define FAILURE_PAUSE_US (250 * US_PER_MS)
#define MAX_LOSSES 3

struct discard {
    struct job job; /* first, so that an ended job leads here */
    struct request request;
    enum piece_state state;
    bool is_promised; /* it was answered with success */
    bool writes_zeros;
    unsigned failures, losses;
    uint64_t retry_us;
    uint64_t done; /* bytes */
};

static struct discard *discard_at(const GList *link)
{
    return link->data;
}

static void answer_those_with_room(struct discards *discards)
{
    uint64_t max_bytes = discards->have_worked ? MAX_PROMISED_BYTES : MAX_PROMISED_BYTES_AT_FIRST;
    uint64_t count = 0, bytes = 0;
    for (const GList *link = discards->unflushed.head; link; link = link->next) {
        struct discard *discard = discard_at(link);
        if (++count > MAX_PROMISED || (bytes += discard->request.length) > max_bytes)
            return;
        discard->is_promised |= discard->request.reply != NULL;
        request_answer(&discard->request, 0, NULL);
    }
}

void discards_submit(struct discards *discards, struct request *request)
{
    const struct capabilities *lun = dispatch_lun(discards->dispatch);
    uint64_t offset = request->offset, length = request->length;
    if (!lun->discards || discards->are_declined) {
        request_answer(request, -EOPNOTSUPP, NULL);
        return;
    }
    if (length == 0 || (offset | length) % lun->write_unit != 0 || offset >= lun->size ||
        length > lun->size - offset) {
        request_answer(request, -EINVAL, NULL);
        return;
    }
    struct discard *discard = g_new0(struct discard, 1);
    discard->request = *request;
    *discards->queued_sequence = discard->request.sequence = queue_seal(discards->queue);
    g_queue_push_tail(&discards->unflushed, discard);
    answer_those_with_room(discards);
}

static void remove_discard(struct discards *discards, struct discard *discard, int result)
{
    request_answer(&discard->request, result, NULL);
    samples_forget(discards->samples, discard->request.offset, discard->request.length);
    g_queue_remove(&discards->unflushed, discard);
    g_free(discard);
}

static job_end end_job;

static void start_job(struct discards *discards, struct discard *discard, uint64_t now)
{
    static uint8_t zeros[256 * KIB];
    struct command command = {
        .kind = discard->writes_zeros ? COMMAND_WRITE : COMMAND_DISCARD,
        .offset = discard->request.offset + discard->done,
        .length = discard->request.length - discard->done,
    };
    if (discard->writes_zeros) {
        command.length = MIN(command.length, sizeof zeros);
        command.data = zeros;
    }
    discard->job = job_new(command, ROLE_WRITE, end_job, discards);
    discards->in_flight++;
    dispatch_start(discards->dispatch, &discard->job, now);
}

static void give_up_discarding(struct discards *discards, struct discard *discard)
{
    if (!discard->is_promised) {
        remove_discard(discards, discard, -EIO);
        return;
    }
    if (!discards->are_declined)
        log_warning("the target fails discards (%s); no more are taken until the next mount",
                    discard->job.command.problem.text);
    discards->are_declined = discard->writes_zeros = true;
}

static void note_failure(struct discards *discards, struct discard *discard, uint64_t now)
{
    discard->state = PIECE_PENDING;
    if (discard->job.command.result == RESULT_LOST) {
        if (++discard->losses >= MAX_LOSSES)
            give_up_discarding(discards, discard);
    } else if (discard->writes_zeros) {
        /* Perhaps for want of space, which a discard that works again would free. */
        discard->writes_zeros = false;
        dispatch_note_write_failure(discards->dispatch, &discard->job, now);
    } else if (!discard->is_promised || discards->are_declined ||
               ++discard->failures >= MAX_FAILURES) {
        give_up_discarding(discards, discard);
    } else {
        discard->retry_us = now + FAILURE_PAUSE_US;
    }
}

static void end_job(struct job *job, uint64_t now)
{
    struct discards *discards = job->owner;
    struct discard *discard = (struct discard *)job;
    discards->in_flight--;
    /* Again, for what a read has brought in meanwhile. */
    cache_forget(discards->cache, job->command.offset, job->command.length);
    if (!job_is_done(job)) {
        note_failure(discards, discard, now);
    } else if ((discard->done += job->command.length) < discard->request.length) {
        start_job(discards, discard, now);
    } else {
        discard->state = PIECE_STORED;
        discards->have_worked |= !discard->writes_zeros;
    }
}

void discards_send(struct discards *discards, uint64_t now, uint64_t *deadline_us)
{
    for (const GList *link = discards->unflushed.head; link; link = link->next) {
        struct discard *discard = discard_at(link);
        const struct request *request = &discard->request;
        if (discards->in_flight >= MAX_IN_FLIGHT ||
            !queue_is_stored_up_to(discards->queue, request->sequence))
            return;
        if (queue_is_behind_barrier(discards->queue, request->sequence))
            return;
        if (discard->state != PIECE_PENDING)
            continue;
        if (now < discard->retry_us) {
            *deadline_us = MIN(*deadline_us, discard->retry_us);
            continue;
        }
        cache_forget(discards->cache, request->offset, request->length);
        samples_forget(discards->samples, request->offset, request->length);
        discard->state = PIECE_SENT;
        discard->done = 0;
        start_job(discards, discard, now);
    }
}

static bool overlaps(const struct discard *discard, uint64_t offset, uint64_t length)
{
    const struct request *request = &discard->request;
    return offset < request->offset + request->length && request->offset < offset + length;
}

bool discards_let_pass(const struct discards *discards, const struct piece *piece)
{
    /* By whole blocks, since the rest of a piece's block may be read and written back with it. */
    uint64_t block = round_down(piece->offset, VOLUME_BLOCK);
    for (const GList *link = discards->unflushed.head; link; link = link->next) {
        const struct discard *discard = discard_at(link);
        if (discard->state != PIECE_STORED && piece->sequence > discard->request.sequence &&
            overlaps(discard, block, VOLUME_BLOCK))
            return false;
    }
    return true;
}

static void show_discards(const struct discards *discards, uint64_t offset, uint8_t *content,
                          uint64_t length)
{
    for (const GList *link = discards->unflushed.head; link; link = link->next) {
        const struct request *request = &discard_at(link)->request;
        uint64_t from = MAX(offset, request->offset);
        uint64_t to = MIN(offset + length, request->offset + request->length);
        if (from >= to || !discard_at(link)->is_promised)
            continue;
        memset(content + (from - offset), 0, to - from);
        queue_show(discards->queue, request->sequence, from, content + (from - offset), to - from);
    }
}

void show_unflushed(const struct discards *discards, uint64_t offset, uint8_t *content,
                    uint64_t length)
{
    queue_show(discards->queue, 0, offset, content, length);
    show_discards(discards, offset, content, length);
}

uint64_t discards_first_in_range(const struct discards *discards, uint64_t offset, uint64_t length)
{
    for (const GList *link = discards->unflushed.head; link; link = link->next)
        if (overlaps(discard_at(link), offset, length))
            return discard_at(link)->request.sequence;
    return UINT64_MAX;
}

uint64_t discards_first(const struct discards *discards)
{
    return discards_first_in_range(discards, 0, UINT64_MAX);
}

uint64_t discards_first_unstored(const struct discards *discards)
{
    for (const GList *link = discards->unflushed.head; link; link = link->next)
        if (discard_at(link)->state != PIECE_STORED)
            return discard_at(link)->request.sequence;
    return UINT64_MAX;
}

void discards_note_durable(struct discards *discards, uint64_t sequence)
{
    while (discards_first(discards) <= sequence) {
        assert(discard_at(discards->unflushed.head)->state == PIECE_STORED);
        remove_discard(discards, discard_at(discards->unflushed.head), 0);
    }
    /* A piece that has just become a sample may lie under one that is still to come. */
    for (const GList *link = discards->unflushed.head; link; link = link->next)
        samples_forget(discards->samples, discard_at(link)->request.offset,
                       discard_at(link)->request.length);
    answer_those_with_room(discards);
}

void discards_replay(struct discards *discards)
{
    assert(discards->in_flight == 0);
    for (const GList *link = discards->unflushed.head; link; link = link->next)
        discard_at(link)->state = PIECE_PENDING;
}

uint64_t discards_fail(struct discards *discards, uint64_t limit_us)
{
    for (const GList *link = discards->unflushed.head, *next; link; link = next) {
        struct discard *discard = discard_at(link);
        next = link->next;
        if (discard->is_promised)
            continue;
        if (discard->request.reply && discard->request.arrived_us > limit_us)
            return discard->request.arrived_us;
        if (discard->state == PIECE_SENT)
            request_answer(&discard->request, -EIO, NULL);
        else
            remove_discard(discards, discard, -EIO);
    }
    return UINT64_MAX;
}

void discards_clear(struct discards *discards)
{
    g_queue_clear_full(&discards->unflushed, g_free);
}
