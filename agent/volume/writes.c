/* Taking writes and patches into the queue. They are answered at once while there is room. */
#include <errno.h>
#include <string.h>

#include "agent/volume/disk_state.h"

/* Shorter writes share a batch with the flush behind them, which saves it a round trip. */
#define BULK_MIN_LENGTH (64 * KIB)
#define STREAM_MIN_LENGTH (8 * MIB)

/* What LZ4 must leave at most, in percent, to be worth sending one batch at a time. */
#define WORTH_COMPRESSING 85
#define WORTH_COMPRESSING_A_STREAM 25

/* Writes that wait for room are held all the same: all that the loop device has in flight. */
#define MAX_WAITING_MEMORY (36 * MIB)

static bool is_in_bounds(const struct disk *disk, uint64_t offset, uint64_t length)
{
    return offset <= disk->lun.size && length <= disk->lun.size - offset;
}

static bool looks_like_bulk(const struct disk *disk, const uint8_t *data, size_t length,
                            bool streaming)
{
    return length >= BULK_MIN_LENGTH &&
           (!disk->config.options->compress ||
            trim_sample_compression(data, length) >
                (streaming ? WORTH_COMPRESSING_A_STREAM : WORTH_COMPRESSING));
}

static void enqueue(struct disk *disk, uint64_t offset, const uint8_t *data, size_t length,
                    struct hints *hints)
{
    if (!disk->queue.oldest) {
        disk->progress_us = now_us();
        flush_schedule(disk, disk->progress_us);
    }
    bool streaming = streak_extend(&disk->write_streak, offset, length) > STREAM_MIN_LENGTH;
    bool bulk = disk->queue.has_mailbox ? looks_like_bulk(disk, data, length, streaming)
                                        : length >= BULK_MIN_LENGTH;

    for (size_t done = 0; done < length;) {
        struct block_write write = {.offset = offset + done, .data = data + done};
        write.length = MIN(length - done, VOLUME_BLOCK - write.offset % VOLUME_BLOCK);
        bool whole = write.length == VOLUME_BLOCK;

        struct hint hint;
        if (hints && whole && hints_take(hints, write.offset - disk->hints_start_offset, &hint))
            write.hint = &hint;
        write.bulk = bulk && !write.hint &&
                     !(whole && disk->config.options->diff &&
                       trim_looks_promising(write.data, known_find(&disk->known, write.offset)));
        write.streaming = streaming && write.bulk;

        witnesses_see_write(&disk->witnesses, &write);
        queue_add(&disk->queue, &write);
        done += write.length;
    }
    stats_add(&disk->stats->written_bytes, length);
    disk->config.channel->queued_sequence = disk->queue.last_sequence;
}

static void answer_when_there_is_room(struct disk *disk, void *cookie, size_t length,
                                      uint64_t memory_before)
{
    if (!disk->writes.head && memory_before <= disk->memory_limit) {
        disk->config.answer(cookie, REQUEST_WRITE, 0, NULL, length);
        return;
    }
    struct request *request = request_add(&disk->writes, REQUEST_WRITE, cookie);
    request->length = length;
    request->memory = disk->queue.memory - memory_before;
    disk->waiting_write_memory += request->memory;
    stats_add(&disk->stats->memory_waits, 1);
}

void writes_wake(struct disk *disk)
{
    while (disk->writes.head &&
           disk->queue.memory <= disk->memory_limit + disk->waiting_write_memory)
        request_finish(disk, &disk->writes, disk->writes.head->data, 0);
}

bool disk_takes_requests(const struct disk *disk)
{
    return disk->waiting_write_memory < MAX_WAITING_MEMORY;
}

void disk_write(struct disk *disk, void *cookie, uint64_t offset, const uint8_t *data,
                size_t length)
{
    int refusal =
        is_in_bounds(disk, offset, length) ? requests_refusal(disk, REQUEST_WRITE) : -ENOSPC;
    if (refusal < 0) {
        disk->config.answer(cookie, REQUEST_WRITE, refusal, NULL, 0);
        return;
    }
    uint64_t memory_before = disk->queue.memory;
    enqueue(disk, offset, data, length, disk->hints);
    answer_when_there_is_room(disk, cookie, length, memory_before);
}

void disk_patch(struct disk *disk, void *cookie, const uint8_t *patches, size_t length)
{
    int result = requests_refusal(disk, REQUEST_WRITE);
    uint64_t memory_before = disk->queue.memory;
    for (size_t at = 0; at < length && result == 0;) {
        struct patch_header header = {.length = UINT32_MAX};
        if (length - at >= sizeof header) {
            memcpy(&header, patches + at, sizeof header);
            at += sizeof header;
        }
        if (header.length > length - at || !is_in_bounds(disk, header.offset, header.length))
            result = -EINVAL;
        else
            enqueue(disk, header.offset, patches + at, header.length, NULL);
        at += header.length;
    }
    if (result < 0)
        disk->config.answer(cookie, REQUEST_WRITE, result, NULL, 0);
    else
        answer_when_there_is_room(disk, cookie, length, memory_before);
}
