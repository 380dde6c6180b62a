/* When to flush, and what a flush that has succeeded sets free. One is in flight at a time. */
#include "agent/volume/disk_state.h"
#include "common/log.h"

#define MAX_UNFLUSHED_US US_PER_SECOND

/* Waiting writers go on in steps of this much, and reads get their turn in between. */
#define MIN_FLUSH_UNDER_PRESSURE MIB

void disk_flush(struct disk *disk, void *cookie, enum request_kind kind)
{
    int result = disk->queue.oldest ? requests_refusal(disk, kind) : 0;
    if (result < 0 || !disk->queue.oldest)
        disk->config.answer(cookie, kind, result, NULL, 0);
    else
        request_add(&disk->flushes, kind, cookie)->sequence = disk->queue.last_sequence;
}

void flush_schedule(struct disk *disk, uint64_t from_us)
{
    const struct options *options = disk->config.options;
    uint64_t limit_us = MIN(options->max_age_us, options->timeout_us) / 4;
    disk->flush_due_us = from_us + MIN(MAX_UNFLUSHED_US, limit_us);
}

/* The least that a flush must cover to be worth its round trip; UINT64_MAX if none is wanted. */
static uint64_t worthwhile_sequence(const struct disk *disk, uint64_t now)
{
    const struct queue *queue = &disk->queue;
    if (!queue->oldest)
        return UINT64_MAX;
    uint64_t enough = disk->memory_limit / 4;
    if (disk->writes.head)
        enough = MIN(enough, MIN_FLUSH_UNDER_PRESSURE);
    if (queue->stored_memory >= enough || now >= disk->flush_due_us)
        return queue->oldest->sequence;

    if (disk->flushes.head)
        return ((const struct request *)disk->flushes.head->data)->sequence;
    const struct request *chore = disk->chores.head ? disk->chores.head->data : NULL;
    if (chore && chore->sequence > queue->durable_sequence)
        return chore->sequence;
    return disk->ending ? queue->last_sequence : UINT64_MAX;
}

bool flush_is_wanted(const struct disk *disk, uint64_t now)
{
    return worthwhile_sequence(disk, now) != UINT64_MAX;
}

/* Returns true if the caller is now to send a flush. */
bool flush_begin(struct disk *disk, uint64_t now)
{
    if (disk->flush_sequence || !flush_is_wanted(disk, now))
        return false;
    uint64_t sequence = queue_flushable(&disk->queue);
    if (sequence < worthwhile_sequence(disk, now))
        return false;
    disk->flush_sequence = sequence;
    return true;
}

static void answer_flushes(struct disk *disk, uint64_t durable_sequence)
{
    disk->config.channel->durable_sequence = durable_sequence;
    while (disk->flushes.head) {
        struct request *request = disk->flushes.head->data;
        if (request->sequence > durable_sequence)
            break;
        latency_record(&disk->stats->flush_latency, disk->progress_us - request->arrived_us);
        request_finish(disk, &disk->flushes, request, 0);
    }
}

void flush_end(struct disk *disk, bool succeeded)
{
    uint64_t sequence = disk->flush_sequence;
    disk->flush_sequence = 0;
    /* After a failed write, a reset or a change of LUNs, what a flush says is in doubt. */
    if (!succeeded || disk->write_failed || disk->recheck_due || !link_is_up(&disk->link))
        return;

    stats_add(&disk->stats->flushes, 1);
    if (recovery_is_failing(disk) || disk->timed_out) {
        log_info("the target stores writes again");
        feature_set(&disk->stats->features.target, FEATURE_ON, "connected");
    }
    disk->failures = 0;
    disk->timed_out = disk->writers_failed = false;
    disk->proof_tries = 0;
    disk->progress_us = now_us();
    flush_schedule(disk, disk->progress_us);

    answer_flushes(disk, sequence);
    uint64_t first = disk->queue.oldest->sequence;
    for (struct piece *piece; (piece = queue_pop_durable(&disk->queue, sequence)); g_free(piece))
        witnesses_see_durable(&disk->witnesses, piece,
                              piece->sequence == first || piece->sequence == sequence);
    writes_wake(disk);
}

static void end_command(struct disk *disk, struct command *command)
{
    if (command->order.outcome != OUTCOME_GOOD)
        recovery_note_failure(disk, &command->order);
    flush_end(disk, command->order.outcome == OUTCOME_GOOD);
}

void flush_send_to_data_lun(struct disk *disk, uint64_t now)
{
    if (!flush_begin(disk, now))
        return;
    disk->flush_command = (struct command){.order = order_flush(&disk->lun), .end = end_command};
    command_start(disk, &disk->flush_command);
}
