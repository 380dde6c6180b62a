#include "agent/volume/reads.h"

#include <errno.h>
#include <inttypes.h>

#include "common/log.h"

#define MAX_READS_IN_FLIGHT 48
#define RECENT_US US_PER_SECOND

/* The whole sectors under a request. */
struct read_job {
    struct job job;
    struct request *request;
    uint64_t cache_generation;
    uint64_t discard_sequence; /* of the first in its range when it was sent */
    uint8_t data[];
};

/* What fits into the cache with ease may well be read again. */
static bool is_stream(struct reads *reads, const struct request *request)
{
    return streaks_extend(&reads->streaks, request->offset, request->length) >
           MAX(STREAM_MIN_LENGTH, reads->cache->memory.capacity / 2 * VOLUME_BLOCK);
}

void reads_submit(struct reads *reads, struct request *request)
{
    uint64_t size = dispatch_lun(reads->dispatch)->size;
    request->length = request->offset < size ? MIN(request->length, size - request->offset) : 0;
    request->is_stream = is_stream(reads, request);
    if (queue_covers(reads->queue, request->offset, request->length)) {
        g_autofree uint8_t *content = g_malloc(request->length);
        show_unflushed(reads->discards, request->offset, content, request->length);
        request_answer(request, 0, content);
    } else if (!cache_reads_take(reads->from_cache, request)) {
        requests_add(&reads->waiting, request);
    }
}

/* No write to these blocks was in flight, so this is just what the target holds. */
static void remember(struct reads *reads, const struct read_job *read)
{
    struct cache *cache = reads->cache;
    uint64_t offset = read->job.command.offset, end = offset + read->job.command.length;
    for (uint64_t at = round_down(offset, VOLUME_BLOCK); at < end; at += VOLUME_BLOCK) {
        enum block_class block_class =
            cache_classify(cache, at, read->request->is_stream).block_class;
        stats_add(&cache_stats_of(cache, at, block_class)->miss_bytes,
                  request_bytes_in(read->request, at, VOLUME_BLOCK));
        /* A discard or a replay since the read was sent may have overtaken it. */
        if (offset <= at && at + VOLUME_BLOCK <= end &&
            !cache_has_forgotten(cache, at, read->cache_generation))
            cache_note_read(cache, at, read->data + (at - offset), block_class);
    }
}

static void deliver(struct reads *reads, struct read_job *read)
{
    const struct command *command = &read->job.command;
    /* Where the queue has nothing to add, the reader need not wait for the copy. */
    bool untouched = queue_is_flushed(reads->queue);
    if (!untouched) {
        remember(reads, read);
        show_unflushed(reads->discards, command->offset, read->data, command->length);
    }
    request_answer(read->request, 0, read->data + (read->request->offset - command->offset));
    if (untouched)
        remember(reads, read);
}

static void end_read(struct job *job, uint64_t now)
{
    struct reads *reads = job->owner;
    struct read_job *read = (struct read_job *)job;
    const struct command *command = &job->command;
    /* It may have fetched the old bytes, and that discard is no longer there to hide them. */
    bool is_outdated = job_is_done(job) && read->discard_sequence <= reads->queue->durable_sequence;
    bool goes_again = is_outdated || command->result == RESULT_LOST;
    if (job_is_done(job) && !goes_again) {
        latency_record(&reads->stats->read_latency, now - read->request->arrived_us);
        cache_health_note_target_read(&reads->cache->disk.health, now - job->started_us);
        deliver(reads, read);
    } else if (!goes_again) {
        stats_add(&reads->stats->target_errors, 1);
        log_error("cannot read byte %" PRIu64 " of the LUN: %s", command->offset + command->done,
                  command->problem.text);
    }
    if (goes_again && read->request->reply)
        read->request->started = false;
    else
        requests_finish(&reads->waiting, read->request, -EIO);
    reads->in_flight--;
    g_free(read);
}

static void start_read(struct reads *reads, struct request *request, uint64_t now)
{
    uint32_t unit = dispatch_lun(reads->dispatch)->write_unit;
    uint64_t offset = round_down(request->offset, unit);
    uint64_t length = round_up(request->offset + request->length, unit) - offset;
    struct read_job *read = g_malloc(sizeof *read + length);
    *read = (struct read_job){
        .job = job_new(
            (struct command){
                .kind = COMMAND_READ, .offset = offset, .length = length, .data = read->data},
            ROLE_READ, end_read, reads),
        .request = request,
        .cache_generation = reads->cache->generation,
        .discard_sequence = discards_first_in_range(reads->discards, offset, length),
    };
    request->started = true;
    reads->in_flight++;
    reads->last_sent_us = now;
    stats_add(&reads->stats->fetched_bytes, length);
    dispatch_start(reads->dispatch, &read->job, now);
}

void reads_send(struct reads *reads, uint64_t now)
{
    for (GList *link = reads->waiting.head; link && reads->in_flight < MAX_READS_IN_FLIGHT;
         link = link->next) {
        struct request *request = link->data;
        if (!request->started && !queue_blocks_read(reads->queue, request->offset, request->length))
            start_read(reads, request, now);
    }
}

bool reads_let_pass(const struct reads *reads, struct piece *piece)
{
    uint64_t block = round_down(piece->offset, VOLUME_BLOCK);
    bool read_waits = false;
    for (const GList *link = reads->waiting.head; link; link = link->next) {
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

bool reads_are_recent(const struct reads *reads, uint64_t now)
{
    return now - reads->last_sent_us < RECENT_US;
}

uint64_t reads_fail(struct reads *reads, uint64_t limit_us)
{
    return requests_fail(&reads->waiting, limit_us);
}
