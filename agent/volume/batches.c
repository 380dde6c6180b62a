/* The batch lane: trimmed pieces through the mailbox, one batch at a time. */
#include "agent/volume/disk_state.h"

/* Nobody waits for a queued write, so it may as well wait for the flush that usually follows. */
#define LINGER_US (20 * US_PER_MS)

/* Hints that keep being wrong are left unused for up to this many batches. */
#define MAX_HINT_BACKOFF 31

static void end_batch(struct disk *disk, struct command *command)
{
    struct batch *batch = &disk->batch;
    bool stored = command->order.outcome == OUTCOME_GOOD;
    batch->in_flight = false;
    disk->batch_failed = !stored && command->order.outcome != OUTCOME_LOST;
    if (stored) {
        for (unsigned i = 0; i < batch->pieces->len; i++)
            queue_mark_stored(&disk->queue, batch->pieces->pdata[i]);
        disk->refused_pieces -= MIN(disk->refused_pieces, batch->pieces->len);
        disk->link.garbled_batches = 0;
        if (batch->has_hints)
            disk->hint_backoff /= 2;
    }
    if (disk->flush_sequence && stored && disk->poll.in_flight)
        disk->poll.holds_flush = true;
    else if (disk->flush_sequence)
        flush_end(disk, stored);
}

void batches_resend_refused(struct disk *disk)
{
    stats_add(&disk->stats->hint_refusals, 1);
    disk->refused_pieces = disk->batch.pieces->len;
    queue_resend(&disk->queue);
    if (disk->batch.has_hints) {
        disk->hint_pause = disk->hint_backoff;
        disk->hint_backoff = MIN(2 * disk->hint_backoff + 1, MAX_HINT_BACKOFF);
    } else {
        known_forget_all(&disk->known);
    }
}

static void add_piece(struct disk *disk, struct record_writer *writer, struct piece *piece,
                      enum turn turn)
{
    /* A base is what the target held before the batch, so a block's second piece has none. */
    struct trim_means means = {.zeros = disk->config.options->diff && !piece->untrimmed};
    if (means.zeros)
        means.search = &disk->copy_search;
    if (turn == TURN_GO && !piece->untrimmed) {
        means.known = known_find(&disk->known, piece->offset);
        means.hint = disk->hint_pause == 0 ? piece_hint(piece) : NULL;
    }
    enum trim_method method = trim_piece(writer, piece, means);
    known_note(&disk->known, piece->offset, piece->data, piece->length, true);
    g_ptr_array_add(disk->batch.pieces, piece);

    struct stats *stats = disk->stats;
    disk->batch.has_hints |= method == TRIM_BY_HINT;
    if (method != TRIM_NONE)
        stats_add(method == TRIM_BY_HINT         ? &stats->hint_hits
                  : method == TRIM_BY_DIFFERENCE ? &stats->diff_hits
                  : method == TRIM_BY_COPIES     ? &stats->copy_hits
                                                 : &stats->zero_hits,
                  1);
    else if (piece->length == VOLUME_BLOCK)
        stats_add(&stats->whole_blocks, 1);
}

static void fill(struct disk *disk, struct record_writer *writer)
{
    g_ptr_array_set_size(disk->batch.pieces, 0);
    disk->batch.has_hints = false;
    struct piece **head = &disk->queue.lanes[LANE_BATCH].head;
    while (*head && records_have_room(writer, (*head)->length)) {
        /* Refused pieces hold everything else back, so they must not defer to waiting reads. */
        (*head)->wanted |= disk->batch.pieces->len < disk->refused_pieces;
        enum turn turn = queue_turn(&disk->queue, *head);
        if (turn == TURN_WAIT || !reads_let_pass(disk, *head))
            break;
        add_piece(disk, writer, queue_take(&disk->queue, head), turn);
    }
}

static bool is_due(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    const struct piece_list *lanes = disk->queue.lanes;
    if (flush_is_wanted(disk, now))
        return true;
    if (!lanes[LANE_BATCH].head)
        return false;
    if (!disk->batch_due_us)
        disk->batch_due_us = now + LINGER_US;
    bool holds_others_up =
        lanes[LANE_SECTORS].head || lanes[LANE_BATCH].head->wanted || disk->refused_pieces > 0;
    if (now >= disk->batch_due_us || holds_others_up || lanes[LANE_BATCH].bytes >= WIRE_MAX_BODY)
        return true;
    wake_by(deadline_us, disk->batch_due_us);
    return false;
}

void batches_send(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    struct batch *batch = &disk->batch;
    if (batch->in_flight || disk->poll.holds_flush || !is_due(disk, now, deadline_us))
        return;

    struct mailbox *mailbox = &disk->link.mailbox;
    struct record_writer writer = packer_begin(disk->packer, mailbox->lun.max_transfer);
    fill(disk, &writer);
    bool flushes = flush_begin(disk, now);
    if (batch->pieces->len == 0 && !flushes)
        return;

    struct wire_header header = {
        .flags = flushes ? WIRE_FLUSH : 0,
        .instance = mailbox->status.instance,
        .epoch = mailbox->status.epoch,
        .sequence = ++mailbox->status.sequence,
    };
    size_t length = packer_finish(disk->packer, &writer, header, batch->message);
    batch->command =
        (struct command){.order = mailbox_order(mailbox, batch->message, length), .end = end_batch};
    batch->in_flight = true;
    poll_before_batch(disk, now);
    command_start(disk, &batch->command);

    stats_add(&disk->stats->batches, 1);
    stats_add(&disk->stats->compressed_batches, length < WIRE_HEADER_SIZE + writer.length);
    disk->hint_pause -= disk->hint_pause > 0;
    disk->batch_due_us = 0;
}
