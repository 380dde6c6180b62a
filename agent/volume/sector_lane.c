#include "agent/volume/sector_lane.h"

#include <inttypes.h>
#include <string.h>

#include "common/log.h"

/* With the reads, this stays under the 128 commands that tgt takes from a session. */
#define MAX_COMMANDS 64
#define MAX_PIECES_PER_COMMAND 64

/* A read queues behind these bytes on the network, so there are fewer while somebody reads. */
#define MAX_BYTES (4 * MIB)
#define MAX_BYTES_BESIDE_READS (512 * KIB)

/* How many pieces that must wait may be passed over. */
#define MAX_SKIPPED 32

/* Neighbouring sectors. For a piece that covers some only partly, the job starts as their read. */
struct sector_write {
    struct job job;
    uint64_t marks; /* the lane's, when it began */
    int count;
    struct piece *pieces[MAX_PIECES_PER_COMMAND];
    struct iovec vectors[MAX_PIECES_PER_COMMAND];
    uint8_t filled[];
};

static void start_job(struct sector_lane *lane, struct sector_write *write, uint64_t now)
{
    struct command *command = &write->job.command;
    command->data = write->vectors[0].iov_base;
    if (write->count > 1) {
        command->vectors = write->vectors;
        command->vector_count = write->count;
    }
    stats_add(command->kind == COMMAND_READ ? &lane->stats->fetched_bytes
                                            : &lane->stats->sent_bytes,
              command->length);
    log_debug("volume: pieces %" PRIu64 " to %" PRIu64 " go as sectors", write->pieces[0]->sequence,
              write->pieces[write->count - 1]->sequence);
    dispatch_start(lane->dispatch, &write->job, now);
}

static void lay_piece_over_fill(struct sector_write *write)
{
    const struct piece *piece = write->pieces[0];
    memcpy(write->filled + (piece->offset - write->job.command.offset), piece->data, piece->length);
    write->job.command.kind = COMMAND_WRITE;
}

static void end_job(struct job *job, uint64_t now)
{
    struct sector_lane *lane = job->owner;
    struct sector_write *write = (struct sector_write *)job;
    if (job_is_done(job) && job->command.kind == COMMAND_READ) {
        lay_piece_over_fill(write);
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
    write->count = 0;
    lane->writes++;
    return write;
}

static void append(struct sector_lane *lane, struct sector_write *write, struct piece *piece,
                   uint8_t *data, uint32_t length)
{
    write->pieces[write->count] = piece;
    write->vectors[write->count++] = (struct iovec){data, length};
    write->job.command.length += length;
    lane->bytes += length;
}

static void send_unaligned(struct sector_lane *lane, struct piece *piece, const uint8_t *cached,
                           uint64_t now)
{
    uint32_t unit = dispatch_lun(lane->dispatch)->write_unit;
    uint64_t offset = round_down(piece->offset, unit);
    uint32_t length = round_up(piece->offset + piece->length, unit) - offset;
    struct sector_write *write = new_write(lane, offset, length);
    append(lane, write, piece, write->filled, length);
    write->job.command.kind = COMMAND_READ;
    if (cached) {
        memcpy(write->filled, cached - (piece->offset - offset), length);
        lay_piece_over_fill(write);
    }
    start_job(lane, write, now);
}

static bool can_join(const struct sector_lane *lane, const struct sector_write *write,
                     uint64_t offset, uint32_t length)
{
    const struct command *command = &write->job.command;
    return command->offset + command->length == offset && write->count < MAX_PIECES_PER_COMMAND &&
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
    append(lane, *open, piece, piece->data + start, end - start);
}

/*
 * Only the ends are left out. In two commands, a crash of this machine could tear the block, and
 * XFS takes a block whose first sector is current to need no recovery. Returns the bytes left out.
 */
static uint32_t gather_changed(struct sector_lane *lane, struct sector_write **open,
                               struct piece *piece, const uint8_t *cached, uint64_t now)
{
    uint32_t sector = dispatch_lun(lane->dispatch)->write_unit, start = 0, end = piece->length;
    while (cached && start < end && memcmp(piece->data + start, cached + start, sector) == 0)
        start += sector;
    while (cached && start < end &&
           memcmp(piece->data + end - sector, cached + end - sector, sector) == 0)
        end -= sector;

    stats_add(end - start < piece->length ? &lane->stats->diff_hits : &lane->stats->whole_blocks,
              1);
    if (start < end)
        gather(lane, open, piece, start, end, now);
    else
        queue_mark_stored(lane->queue, piece);
    return piece->length - (end - start);
}

static bool may_go(const struct sector_lane *lane, struct piece *piece)
{
    return !queue_is_behind_barrier(lane->queue, piece->sequence) &&
           queue_turn(lane->queue, piece) != TURN_WAIT &&
           discards_let_pass(lane->discards, piece) && reads_let_pass(lane->reads, piece);
}

void sector_lane_send(struct sector_lane *lane, uint64_t now)
{
    uint64_t max_bytes = reads_are_recent(lane->reads, now) ? MAX_BYTES_BESIDE_READS : MAX_BYTES;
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

        struct piece *piece = queue_take(lane->queue, place);
        const uint8_t *cached = piece->send_whole ? NULL : cache_base(lane->cache, piece->offset);
        uint32_t saved_bytes = 0;
        if ((piece->offset | piece->length) % dispatch_lun(lane->dispatch)->write_unit != 0)
            send_unaligned(lane, piece, cached, now);
        else
            saved_bytes = gather_changed(lane, &open, piece, cached, now);
        cache_note_write(lane->cache, piece, NULL, saved_bytes);
    }
    if (open)
        start_job(lane, open, now);
}
