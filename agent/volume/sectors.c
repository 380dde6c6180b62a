/* The sector lane: ordinary writes to the data LUN, many at once. */
#include <string.h>

#include "agent/volume/disk_state.h"

/* With the reads, this stays under the 128 commands that tgt takes from a session. */
#define MAX_COMMANDS 64
#define MAX_PIECES_PER_COMMAND 64

/* A read queues behind these bytes on the link, so there are fewer while somebody reads. */
#define MAX_BYTES (4 * MIB)
#define MAX_BYTES_BESIDE_READS (512 * KIB)
#define READS_RECENT_US US_PER_SECOND

/* How many pieces that must wait may be passed over. */
#define MAX_SKIPPED 32

/* Neighbouring sectors. Only a write of a single vector can be longer than one command. */
struct sector_write {
    struct command command;
    uint64_t offset;
    uint32_t length, done;
    bool filling; /* reading the rest of the sectors that its one piece partly covers */
    int count;
    struct piece *pieces[MAX_PIECES_PER_COMMAND];
    struct iovec vectors[MAX_PIECES_PER_COMMAND];
    uint8_t filled[];
};

static void start_part(struct disk *disk, struct sector_write *write)
{
    struct order *order = &write->command.order;
    *order = (write->filling ? order_read : order_write)(
        &disk->lun, write->offset + write->done,
        (uint8_t *)write->vectors[0].iov_base + write->done,
        MIN(write->length - write->done, disk->lun.max_transfer));
    if (write->count > 1) {
        order->vectors = write->vectors;
        order->vector_count = write->count;
    }
    command_start(disk, &write->command);
}

static void lay_piece_over_fill(struct sector_write *write)
{
    const struct piece *piece = write->pieces[0];
    memcpy(write->filled + (piece->offset - write->offset), piece->data, piece->length);
    write->filling = false;
    write->done = 0;
}

static void end_part(struct disk *disk, struct command *command)
{
    struct sector_write *write = (struct sector_write *)command;
    if (command->order.outcome == OUTCOME_GOOD) {
        write->done += command->order.length;
        if (write->filling && write->done == write->length)
            lay_piece_over_fill(write);
        if (write->done < write->length) {
            start_part(disk, write);
            return;
        }
        for (int i = 0; i < write->count; i++)
            queue_mark_stored(&disk->queue, write->pieces[i]);
    } else {
        recovery_note_failure(disk, &command->order);
    }
    disk->sector_commands--;
    disk->sector_bytes -= write->length;
    g_free(write);
}

static struct sector_write *new_write(struct disk *disk, uint64_t offset, uint32_t fill_length)
{
    struct sector_write *write = g_malloc(sizeof *write + fill_length);
    memset(write, 0, offsetof(struct sector_write, pieces));
    write->command.end = end_part;
    write->offset = offset;
    disk->sector_commands++;
    return write;
}

static void append(struct disk *disk, struct sector_write *write, struct piece *piece,
                   uint8_t *data, uint32_t length)
{
    write->pieces[write->count] = piece;
    write->vectors[write->count++] = (struct iovec){data, length};
    write->length += length;
    disk->sector_bytes += length;
}

static void send_unaligned(struct disk *disk, struct piece *piece, const uint8_t *known)
{
    uint64_t offset = round_down(piece->offset, disk->lun.sector_size);
    uint32_t length = round_up(piece->offset + piece->length, disk->lun.sector_size) - offset;
    struct sector_write *write = new_write(disk, offset, length);
    append(disk, write, piece, write->filled, length);
    write->filling = true;
    if (known) {
        memcpy(write->filled, known - (piece->offset - offset), length);
        lay_piece_over_fill(write);
    }
    start_part(disk, write);
}

/* Adds sectors to the write being gathered, which is sent first if they cannot join it. */
static void gather(struct disk *disk, struct sector_write **open, struct piece *piece,
                   uint32_t start, uint32_t end)
{
    struct sector_write *write = *open;
    if (write && (write->offset + write->length != piece->offset + start ||
                  write->count == MAX_PIECES_PER_COMMAND ||
                  write->length + (end - start) > disk->lun.max_transfer))
        start_part(disk, g_steal_pointer(open));
    if (!*open)
        *open = new_write(disk, piece->offset + start, 0);
    append(disk, *open, piece, piece->data + start, end - start);
}

/*
 * Only the ends are trimmed. In two commands, a crash of this machine could tear the block, and
 * XFS takes a block whose first sector is current to need no recovery.
 */
static void gather_changed(struct disk *disk, struct sector_write **open, struct piece *piece,
                           const uint8_t *known)
{
    uint32_t sector = disk->lun.sector_size, start = 0, end = piece->length;
    while (known && start < end && memcmp(piece->data + start, known + start, sector) == 0)
        start += sector;
    while (known && start < end &&
           memcmp(piece->data + end - sector, known + end - sector, sector) == 0)
        end -= sector;

    stats_add(end - start < piece->length ? &disk->stats->diff_hits : &disk->stats->whole_blocks,
              1);
    if (start < end)
        gather(disk, open, piece, start, end);
    else
        queue_mark_stored(&disk->queue, piece);
}

void sectors_send(struct disk *disk, uint64_t now)
{
    uint64_t max_bytes =
        now - disk->last_read_us < READS_RECENT_US ? MAX_BYTES_BESIDE_READS : MAX_BYTES;
    struct sector_write *open = NULL;
    struct piece **place = &disk->queue.lanes[LANE_SECTORS].head;

    for (int skipped = 0; *place && skipped < MAX_SKIPPED;) {
        /* The limits end a write only where it would end anyway, or writes would shrink. */
        bool continues = open && open->offset + open->length == (*place)->offset &&
                         open->length + (*place)->length <= disk->lun.max_transfer &&
                         open->count < MAX_PIECES_PER_COMMAND;
        if (!continues &&
            (disk->sector_commands >= MAX_COMMANDS || disk->sector_bytes >= max_bytes))
            break;
        if (queue_turn(&disk->queue, *place) == TURN_WAIT || !reads_let_pass(disk, *place)) {
            place = &(*place)->next_in_lane;
            skipped++;
            continue;
        }

        struct piece *piece = queue_take(&disk->queue, place);
        const uint8_t *known = piece->untrimmed ? NULL : known_find(&disk->known, piece->offset);
        if ((piece->offset | piece->length) % disk->lun.sector_size != 0)
            send_unaligned(disk, piece, known);
        else
            gather_changed(disk, &open, piece, known);
        known_note(&disk->known, piece->offset, piece->data, piece->length, !piece->streaming);
    }
    if (open)
        start_part(disk, open);
}
