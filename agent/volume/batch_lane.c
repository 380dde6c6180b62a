#include "agent/volume/batch_lane.h"

#include <assert.h>
#include <inttypes.h>

#include "common/log.h"

/* Nobody waits for a queued write, so it may as well wait for the flush that usually follows. */
#define LINGER_US (20 * US_PER_MS)

/* Hints that keep being wrong are left unused for up to this many batches. */
#define MAX_HINT_BACKOFF 31

void batch_lane_init(struct batch_lane *lane)
{
    lane->packer = packer_new(lane->options->compress);
    lane->copy_search = (struct copy_search){.cache = lane->cache, .queue = lane->queue};
    lane->pieces = g_ptr_array_new();
    lane->message = g_malloc(WIRE_MAX_MESSAGE);
}

void batch_lane_clear(struct batch_lane *lane)
{
    packer_free(lane->packer);
    g_ptr_array_unref(lane->pieces);
    g_free(lane->message);
}

static void end_diagnosis(struct job *job, uint64_t now)
{
    struct batch_lane *lane = job->owner;
    lane->stage = mailbox_diagnose(lane->mailbox, job, now) ? BATCH_REFUSED : BATCH_NONE;
}

static void note_stored(struct batch_lane *lane, uint64_t now)
{
    for (unsigned i = 0; i < lane->pieces->len; i++)
        queue_mark_stored(lane->queue, lane->pieces->pdata[i]);
    g_hash_table_remove_all(lane->queue->copy_sources);
    lane->refused_pieces -= MIN(lane->refused_pieces, lane->pieces->len);
    if (lane->has_hints)
        lane->hint_backoff /= 2;
    mailbox_note_batch_stored(lane->mailbox, now);
}

static void end_batch(struct job *job, uint64_t now)
{
    struct batch_lane *lane = job->owner;
    if (job_is_done(job)) {
        note_stored(lane, now);
        lane->stage = lane->has_flush ? BATCH_AWAITS_POLL : BATCH_NONE;
        return;
    }
    if (lane->has_flush)
        flush_end(lane->flushes, false, now);
    lane->stage = job->command.result == RESULT_LOST ? BATCH_NONE : BATCH_FAILED;
    if (lane->stage == BATCH_FAILED) {
        *job = job_new((struct command){.kind = COMMAND_MAILBOX_STATUS, .data = &lane->status},
                       ROLE_WRITE, end_diagnosis, lane);
        dispatch_start(lane->dispatch, job, now);
    }
}

void batch_lane_conclude(struct batch_lane *lane, uint64_t now)
{
    if (lane->stage != BATCH_AWAITS_POLL || poll_is_in_flight(lane->polls))
        return;
    lane->stage = BATCH_NONE;
    flush_end(lane->flushes, true, now);
}

static gboolean forget_source(void *number, void *unused, void *cache)
{
    (void)unused;
    cache_forget(cache, GPOINTER_TO_SIZE(number) * VOLUME_BLOCK, VOLUME_BLOCK);
    return true;
}

/* Unless a hint or a guess explains it, the target does not hold what the cache believes. */
static void resend_refused(struct batch_lane *lane)
{
    stats_add(&lane->stats->hint_refusals, 1);
    lane->stage = BATCH_NONE;
    lane->refused_pieces = lane->pieces->len;
    queue_resend(lane->queue);
    if (lane->has_hints) {
        lane->hint_pause = lane->hint_backoff;
        lane->hint_backoff = MIN(2 * lane->hint_backoff + 1, MAX_HINT_BACKOFF);
    } else if (!lane->has_guesses) {
        cache_forget_all(lane->cache);
    }
    g_hash_table_foreach_remove(lane->queue->copy_sources, forget_source, lane->cache);
}

static void count_method(struct stats *stats, enum delta_method method, const struct piece *piece)
{
    _Atomic uint64_t *const counters[] = {
        [DELTA_NONE] = &stats->whole_blocks,
        [DELTA_BY_HINT] = &stats->hint_hits,
        [DELTA_BY_DIFFERENCE] = &stats->diff_hits,
        [DELTA_BY_ZEROS] = &stats->zero_hits,
        [DELTA_BY_COPIES] = &stats->copy_hits,
        [DELTA_BY_FINGERPRINT] = &stats->fingerprint_hits,
        [DELTA_BY_TWIN] = &stats->twin_hits,
    };
    stats_add(counters[method], method != DELTA_NONE || piece->length == VOLUME_BLOCK);
    stats_add(&stats->copy_hits, method == DELTA_BY_TWIN);
}

/* `print` is room for the piece's fingerprint. */
static struct delta_means means_for(struct batch_lane *lane, const struct piece *piece,
                                    enum turn turn, struct fingerprint *print)
{
    struct delta_means means = {.key = mailbox_key(lane->mailbox)};
    if (piece->send_whole)
        return means;
    means.zeros = lane->options->diff;
    if (lane->options->diff && lane->options->dedup) {
        means.search = &lane->copy_search;
        means.sources = lane->queue->copy_sources;
    }
    /* Rule 13: users can make blocks that an unkeyed check takes for each other. */
    if (means.key && lane->options->diff && piece->length == VOLUME_BLOCK) {
        *print = fingerprints_take(&lane->cache->fingerprints, piece->data);
        means.print = print;
    }
    /* A base is what the target held before the batch, so a block's second piece has none. */
    if (turn == TURN_GO) {
        means.cached = cache_base(lane->cache, piece->offset);
        means.hint = lane->hint_pause == 0 ? piece_hint(piece) : NULL;
        if (means.print && !means.cached)
            means.old_print =
                fingerprints_find(&lane->cache->fingerprints, piece->offset / VOLUME_BLOCK);
    }
    return means;
}

static void add_piece(struct batch_lane *lane, struct record_writer *writer, struct piece *piece,
                      enum turn turn)
{
    size_t length_before = writer->length;
    struct fingerprint print;
    struct delta_means means = means_for(lane, piece, turn, &print);
    enum delta_method method = delta_encode(writer, piece, means);
    size_t length = writer->length - length_before;
    cache_note_write(lane->cache, piece, means.print, piece->length - MIN(length, piece->length));
    g_ptr_array_add(lane->pieces, piece);
    lane->has_hints |= method == DELTA_BY_HINT;
    lane->has_guesses |=
        method == DELTA_BY_FINGERPRINT || method == DELTA_BY_TWIN || method == DELTA_BY_COPIES;
    count_method(lane->stats, method, piece);
    log_debug("volume: piece %" PRIu64 " joins the batch %s, in %zu bytes", piece->sequence,
              delta_method_name(method), length);
}

/* Whether the piece is before the barrier, or can follow it in this batch. */
static bool clears_barrier(const struct batch_lane *lane, const struct piece *piece)
{
    if (lane->has_barrier || !queue_is_behind_barrier(lane->queue, piece->sequence))
        return true;
    return mailbox_takes_barriers(lane->mailbox) && flush_can_confirm_barrier(lane->flushes);
}

static void fill(struct batch_lane *lane, struct record_writer *writer)
{
    g_ptr_array_set_size(lane->pieces, 0);
    lane->has_hints = lane->has_guesses = lane->has_barrier = false;
    struct piece **head = &lane->queue->lanes[LANE_BATCH].head;
    while (*head && records_have_room(writer, (*head)->length)) {
        /* Refused pieces hold everything else back, so they must not defer to waiting reads. */
        (*head)->wanted |= lane->pieces->len < lane->refused_pieces;
        enum turn turn = clears_barrier(lane, *head) ? queue_turn(lane->queue, *head) : TURN_WAIT;
        if (turn == TURN_WAIT || !discards_let_pass(lane->discards, *head) ||
            !reads_let_pass(lane->reads, *head))
            break;
        if (!lane->has_barrier && queue_is_behind_barrier(lane->queue, (*head)->sequence)) {
            records_put_barrier(writer);
            lane->has_barrier = true;
        }
        add_piece(lane, writer, queue_take(lane->queue, head), turn);
    }
}

static bool is_due(struct batch_lane *lane, bool is_urgent, uint64_t now, uint64_t *deadline_us)
{
    const struct piece_list *lanes = lane->queue->lanes;
    if (flush_is_wanted(lane->flushes, now, deadline_us))
        return true;
    if (!lanes[LANE_BATCH].head)
        return false;
    if (!lane->due_us)
        lane->due_us = now + LINGER_US;
    bool holds_others_up = is_urgent || lanes[LANE_SECTORS].head ||
                           lanes[LANE_BATCH].head->wanted || lane->refused_pieces > 0;
    if (now >= lane->due_us || holds_others_up || lanes[LANE_BATCH].bytes >= WIRE_MAX_BODY)
        return true;
    *deadline_us = MIN(*deadline_us, lane->due_us);
    return false;
}

void batch_lane_send(struct batch_lane *lane, bool is_urgent, bool sectors_are_idle, uint64_t now,
                     uint64_t *deadline_us)
{
    if (lane->stage == BATCH_REFUSED && sectors_are_idle)
        resend_refused(lane);
    if (lane->stage != BATCH_NONE || !is_due(lane, is_urgent, now, deadline_us))
        return;

    struct record_writer writer = packer_begin(lane->packer, lane->mailbox->found.max_message);
    fill(lane, &writer);
    /* Only a flush confirms a barrier, and sets free what waits behind it. */
    if (lane->has_barrier)
        flush_begin_now(lane->flushes);
    lane->has_flush = lane->has_barrier || flush_begin(lane->flushes, now);
    if (lane->pieces->len == 0 && !lane->has_flush)
        return;

    struct wire_header header = mailbox_next_header(lane->mailbox);
    header.flags = lane->has_flush ? WIRE_FLUSH : 0;
    size_t length = packer_finish(lane->packer, &writer, header, lane->message);
    log_debug("volume: batch %" PRIu64 " has %u pieces%s%s", header.sequence, lane->pieces->len,
              lane->has_barrier ? ", a barrier" : "", lane->has_flush ? " and a flush" : "");
    lane->stage = BATCH_SENT;
    lane->job =
        job_new(mailbox_message(lane->mailbox, lane->message, length), ROLE_WRITE, end_batch, lane);
    poll_before_batch(lane->polls, now);
    dispatch_start(lane->dispatch, &lane->job, now);

    stats_add(&lane->stats->sent_bytes, lane->job.command.length);
    stats_add(&lane->stats->batches, 1);
    stats_add(&lane->stats->compressed_batches, length < WIRE_HEADER_SIZE + writer.length);
    lane->hint_pause -= lane->hint_pause > 0;
    lane->due_us = 0;
}

bool batch_lane_holds_writes(const struct batch_lane *lane)
{
    return lane->stage == BATCH_FAILED || lane->stage == BATCH_REFUSED || lane->refused_pieces > 0;
}

void batch_lane_replay(struct batch_lane *lane)
{
    assert(lane->stage == BATCH_NONE || lane->stage == BATCH_REFUSED);
    lane->stage = BATCH_NONE;
    lane->refused_pieces = 0;
    g_hash_table_remove_all(lane->queue->copy_sources);
    packer_forget(lane->packer);
}
