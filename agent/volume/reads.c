/* Reads: from the queue, or from the target with the queue on top. */
#include <errno.h>

#include "agent/volume/disk_state.h"
#include "common/log.h"

#define MAX_READS_IN_FLIGHT 48

/* The whole sectors under a request, fetched in as many commands as the target needs. */
struct read_command {
    struct command command;
    struct request *request;
    uint64_t offset, length, done;
    uint8_t data[];
};

void disk_read(struct disk *disk, void *cookie, uint64_t offset, size_t length)
{
    int refusal = requests_refusal(disk, REQUEST_READ);
    length = offset < disk->lun.size ? MIN(length, disk->lun.size - offset) : 0;
    if (refusal < 0 || queue_covers(&disk->queue, offset, length)) {
        g_autofree uint8_t *content = g_malloc(length);
        queue_show(&disk->queue, offset, content, length);
        disk->config.answer(cookie, REQUEST_READ, refusal, content, length);
        return;
    }
    struct request *request = request_add(&disk->reads, REQUEST_READ, cookie);
    request->offset = offset;
    request->length = length;
}

static void start_part(struct disk *disk, struct read_command *read)
{
    read->command.order = order_read(&disk->lun, read->offset + read->done, read->data + read->done,
                                     MIN(read->length - read->done, disk->lun.max_transfer));
    command_start(disk, &read->command);
}

/* No write to these blocks was in flight, so this is just what the target holds. */
static void remember(struct disk *disk, const struct read_command *read)
{
    uint64_t streak = streak_extend(&disk->read_streak, read->offset, read->length);
    if (streak / VOLUME_BLOCK > disk->known.capacity / 2)
        return;
    for (uint64_t at = round_up(read->offset, VOLUME_BLOCK);
         at + VOLUME_BLOCK <= read->offset + read->length; at += VOLUME_BLOCK)
        known_note(&disk->known, at, read->data + (at - read->offset), VOLUME_BLOCK, true);
}

static void deliver(struct disk *disk, struct read_command *read)
{
    /* Where the queue has nothing to add, the reader need not wait for the copy. */
    bool untouched = !disk->queue.oldest;
    if (!untouched) {
        remember(disk, read);
        queue_show(&disk->queue, read->offset, read->data, read->length);
    }
    request_answer(disk, read->request, 0, read->data + (read->request->offset - read->offset));
    if (untouched)
        remember(disk, read);
}

static void end_part(struct disk *disk, struct command *command)
{
    struct read_command *read = (struct read_command *)command;
    const struct order *order = &command->order;
    if (order->outcome == OUTCOME_GOOD && (read->done += order->length) < read->length) {
        start_part(disk, read);
        return;
    }

    if (order->outcome == OUTCOME_GOOD) {
        deliver(disk, read);
    } else if (order->outcome != OUTCOME_LOST) {
        stats_add(&disk->stats->target_errors, 1);
        log_error("cannot read byte %llu of the LUN: %s",
                  (unsigned long long)(read->offset + read->done), order_problem(order));
    }
    if (order->outcome == OUTCOME_LOST && read->request->cookie)
        read->request->started = false;
    else
        request_finish(disk, &disk->reads, read->request, -EIO);
    disk->reads_in_flight--;
    g_free(read);
}

void reads_send(struct disk *disk, uint64_t now)
{
    for (GList *link = disk->reads.head; link && disk->reads_in_flight < MAX_READS_IN_FLIGHT;
         link = link->next) {
        struct request *request = link->data;
        if (request->started || queue_blocks_read(&disk->queue, request->offset, request->length))
            continue;
        uint64_t offset = round_down(request->offset, disk->lun.sector_size);
        uint64_t length =
            round_up(request->offset + request->length, disk->lun.sector_size) - offset;
        struct read_command *read = g_malloc(sizeof *read + length);
        *read = (struct read_command){{.end = end_part}, request, offset, length, 0};
        request->started = true;
        disk->reads_in_flight++;
        disk->last_read_us = now;
        start_part(disk, read);
    }
}

/*
 * Reads and writes of a block take turns. A piece lets waiting reads go first, but only until it
 * has waited for one in flight; from then on it is `wanted`, and new reads wait for it.
 */
bool reads_let_pass(struct disk *disk, struct piece *piece)
{
    uint64_t block = round_down(piece->offset, VOLUME_BLOCK);
    bool read_waits = false;
    for (GList *link = disk->reads.head; link; link = link->next) {
        const struct request *read = link->data;
        if (read->offset >= block + VOLUME_BLOCK || block >= read->offset + read->length)
            continue;
        if (read->started) {
            piece->wanted = true;
            return false;
        }
        read_waits = true;
    }
    return !read_waits || piece->wanted;
}
