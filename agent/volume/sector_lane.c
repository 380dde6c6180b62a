#include "agent/volume/sector_lane.h"

#include <inttypes.h>
#include <string.h>

#include "common/log.h"

/* With the reads, this stays under the 128 commands that tgt takes from a session. */
#define MAX_COMMANDS 64

/* Long writes cost an OSD a fifth less, and more must be in flight to keep several objects busy. */
#define MAX_PIECES_PER_COMMAND 256
static const struct limits {
    int pieces_per_command;
    uint64_t bytes_in_flight;
    uint64_t bytes_beside_reads; /* fewer, since a read queues behind them on the network */
} for_sectors = {64, 4 * MIB, 512 * KIB},
  for_any_bytes = {MAX_PIECES_PER_COMMAND, 16 * MIB, 4 * MIB};

/* How many pieces that must wait may be passed over. */
#define MAX_SKIPPED 32

/* What an operation of RBD carries beside its data, in both directions together. */
#define COMMAND_OVERHEAD 610

struct span {
    uint64_t offset, length;
};

/* Neighbouring bytes. Where the pieces leave some out, the job may start as a read of them all. */
struct sector_write {
    struct job job;
    uint64_t marks; /* the lane's, when it began */
    int count, vector_count;
    struct piece *pieces[MAX_PIECES_PER_COMMAND];
    struct iovec vectors[MAX_PIECES_PER_COMMAND];
    uint8_t filled[];
};

static const struct limits *limits_of(const struct sector_lane *lane)
{
    return dispatch_lun(lane->dispatch)->writes_any_bytes ? &for_any_bytes : &for_sectors;
}

static void start_job(struct sector_lane *lane, struct sector_write *write, uint64_t now)
{
    struct command *command = &write->job.command;
    command->data = write->vectors[0].iov_base;
    if (write->vector_count > 1) {
        command->vectors = write->vectors;
        command->vector_count = write->vector_count;
    }
    stats_add(command->kind == COMMAND_READ ? &lane->stats->fetched_bytes
                                            : &lane->stats->sent_bytes,
              command->length);
    log_debug("volume: pieces %" PRIu64 " to %" PRIu64 " go as sectors", write->pieces[0]->sequence,
              write->pieces[write->count - 1]->sequence);
    dispatch_start(lane->dispatch, &write->job, now);
}

static void lay_pieces_over_fill(struct sector_write *write)
{
    for (int i = 0; i < write->count; i++) {
        const struct piece *piece = write->pieces[i];
        memcpy(write->filled + (piece->offset - write->job.command.offset), piece->data,
               piece->length);
    }
    write->job.command.kind = COMMAND_WRITE;
}

static void end_job(struct job *job, uint64_t now)
{
    struct sector_lane *lane = job->owner;
    struct sector_write *write = (struct sector_write *)job;
    if (job_is_done(job) && job->command.kind == COMMAND_READ) {
        lay_pieces_over_fill(write);
        start_job(lane, write, now);
        return;
    }
    if (job_is_done(job))
        for (int i = 0; i < write->count; i++)
            queue_mark_stored(lane->queue, write->pieces[i]);
    else
        dispatch_note_write_failure(lane->dispatch, job, now);
    lane->writes--;
    lane->marked_writes -= write->marks != lane->marks;
    lane->bytes -= job->command.length;
    g_free(write);
}

static struct sector_write *new_write(struct sector_lane *lane, uint64_t offset,
                                      uint32_t fill_length)
{
    struct sector_write *write = g_malloc(sizeof *write + fill_length);
    write->job = job_new((struct command){.kind = COMMAND_WRITE, .offset = offset}, ROLE_WRITE,
                         end_job, lane);
    write->marks = lane->marks;
    write->count = write->vector_count = 0;
    lane->writes++;
    return write;
}

static void append(struct sector_lane *lane, struct sector_write *write, uint8_t *data,
                   uint32_t length)
{
    write->vectors[write->vector_count++] = (struct iovec){data, length};
    write->job.command.length += length;
    lane->bytes += length;
}

static const uint8_t *base_of(const struct sector_lane *lane, const struct piece *piece)
{
    return piece->send_whole ? NULL : cache_base(lane->cache, piece->offset);
}

/* Writes `span`, within one block: the next `count` pieces of the lane, and what lies around them.
 */
static void send_filled(struct sector_lane *lane, struct piece **place, int count, struct span span,
                        uint64_t now)
{
    struct sector_write *write = new_write(lane, span.offset, span.length);
    append(lane, write, write->filled, span.length);
    write->job.command.kind = COMMAND_READ;
    const uint8_t *cached = base_of(lane, *place);
    if (cached)
        memcpy(write->filled, cached - ((*place)->offset - span.offset), span.length);
    while (write->count < count) {
        struct piece *piece = write->pieces[write->count++] = queue_take(lane->queue, place);
        piece->has_block = count > 1;
        cache_note_write(lane->cache, piece, NULL, 0);
    }
    if (cached)
        lay_pieces_over_fill(write);
    start_job(lane, write, now);
}

static bool can_join(const struct sector_lane *lane, const struct sector_write *write,
                     uint64_t offset, uint32_t length)
{
    const struct command *command = &write->job.command;
    return command->offset + command->length == offset &&
           write->count < limits_of(lane)->pieces_per_command &&
           command->length + length <= dispatch_lun(lane->dispatch)->max_write;
}

/* Adds sectors to the write being gathered, which is sent first if they cannot join it. */
static void gather(struct sector_lane *lane, struct sector_write **open, struct piece *piece,
                   uint32_t start, uint32_t end, uint64_t now)
{
    if (*open && !can_join(lane, *open, piece->offset + start, end - start))
        start_job(lane, g_steal_pointer(open), now);
    if (!*open)
        *open = new_write(lane, piece->offset + start, 0);
    (*open)->pieces[(*open)->count++] = piece;
    append(lane, *open, piece->data + start, end - start);
}

/*
 * Only the ends are left out. In two commands, a crash of this machine could tear the block, and
 * XFS takes a block whose first sector is current to need no recovery.
 */
static struct span changed_part(const struct piece *piece, const uint8_t *cached, uint32_t unit)
{
    uint32_t start = 0, end = piece->length;
    while (start < end && memcmp(piece->data + start, cached + start, unit) == 0)
        start += unit;
    while (start < end && memcmp(piece->data + end - unit, cached + end - unit, unit) == 0)
        end -= unit;
    return (struct span){start, end - start};
}

/*
 * In RBD, a command costs far more than its bytes, and a part of a block more than all of it. So a
 * block is left out only if it is unchanged, and in no run that this would cut in two.
 */
static struct span part_worth_sending(const struct sector_lane *lane,
                                      const struct sector_write *open, const struct piece *piece)
{
    const struct capabilities *lun = dispatch_lun(lane->dispatch);
    const struct span whole = {0, piece->length};
    const uint8_t *cached = base_of(lane, piece);
    if (!cached)
        return whole;
    if (!lun->writes_any_bytes)
        return changed_part(piece, cached, lun->write_unit);
    const struct piece *next = piece->next_in_lane;
    if ((open && can_join(lane, open, piece->offset, piece->length)) ||
        (next && next->offset == piece->offset + piece->length))
        return whole;
    return changed_part(piece, cached, piece->length);
}

static void gather_changed(struct sector_lane *lane, struct sector_write **open,
                           struct piece **place, uint64_t now)
{
    struct span part = part_worth_sending(lane, *open, *place);
    struct piece *piece = queue_take(lane->queue, place);
    if (part.length < piece->length)
        stats_add(&lane->stats->diff_hits, 1);
    else if (!piece->is_patch)
        stats_add(&lane->stats->whole_blocks, 1);
    if (part.length > 0)
        gather(lane, open, piece, part.offset, part.offset + part.length, now);
    else
        queue_mark_stored(lane->queue, piece);
    cache_note_write(lane->cache, piece, NULL, piece->length - part.length);
}

static bool may_go(const struct sector_lane *lane, struct piece *piece)
{
    return !queue_is_behind_barrier(lane->queue, piece->sequence) &&
           queue_turn(lane->queue, piece) != TURN_WAIT &&
           discards_let_pass(lane->discards, piece) && reads_let_pass(lane->reads, piece);
}

/* Whether no piece of its block could land between a read of the gaps and their write. */
static bool is_block_quiet(const struct piece *piece)
{
    if (piece->older && !piece->older->settled)
        return false;
    while ((piece = piece->newer))
        if (piece->state == PIECE_SENT)
            return false;
    return true;
}

/* How many pieces of a block cost fewer bytes in one command, with the gaps between them. */
static int count_near_pieces(const struct sector_lane *lane, struct piece *first, struct span *span)
{
    if (first->send_whole || !is_block_quiet(first))
        return 1;
    int count = 1;
    uint64_t end = first->offset + first->length, saved_bytes = 0;
    for (struct piece *last = first, *next; (next = last->next_in_lane); last = next, count++) {
        if (count == MAX_PIECES_PER_COMMAND || next->older != last || next->offset < end ||
            next->offset - end > COMMAND_OVERHEAD || !may_go(lane, next))
            break;
        saved_bytes += COMMAND_OVERHEAD - (next->offset - end);
        end = next->offset + next->length;
    }
    *span = (struct span){first->offset, end - first->offset};
    bool needs_read = count > 1 && !base_of(lane, first);
    return needs_read && saved_bytes < COMMAND_OVERHEAD + span->length ? 1 : count;
}

static void send_next(struct sector_lane *lane, struct sector_write **open, struct piece **place,
                      uint64_t now)
{
    const struct capabilities *lun = dispatch_lun(lane->dispatch);
    struct piece *piece = *place;
    struct span span;
    int count = lun->writes_any_bytes ? count_near_pieces(lane, piece, &span) : 1;
    if (count > 1) {
        send_filled(lane, place, count, span, now);
    } else if (!lun->writes_any_bytes && (piece->offset | piece->length) % lun->write_unit != 0) {
        span.offset = round_down(piece->offset, lun->write_unit);
        span.length = round_up(piece->offset + piece->length, lun->write_unit) - span.offset;
        send_filled(lane, place, 1, span, now);
    } else {
        gather_changed(lane, open, place, now);
    }
}

void sector_lane_send(struct sector_lane *lane, uint64_t now)
{
    const struct limits *limits = limits_of(lane);
    uint64_t max_bytes =
        reads_are_recent(lane->reads, now) ? limits->bytes_beside_reads : limits->bytes_in_flight;
    struct sector_write *open = NULL;
    struct piece **place = &lane->queue->lanes[LANE_SECTORS].head;

    for (int skipped = 0; *place && skipped < MAX_SKIPPED;) {
        /* The limits end a write only where it would end anyway, or writes would shrink. */
        bool continues = open && can_join(lane, open, (*place)->offset, (*place)->length);
        if (!continues && (lane->writes >= MAX_COMMANDS || lane->bytes >= max_bytes))
            break;
        if (!may_go(lane, *place)) {
            place = &(*place)->next_in_lane;
            skipped++;
            continue;
        }
        send_next(lane, &open, place, now);
    }
    if (open)
        start_job(lane, open, now);
}
