#include "agent/volume/writes.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "agent/volume/channel.h"
#include "agent/volume/delta.h"
#include "common/log.h"

/* Shorter writes share a batch with the flush behind them, which saves it a round trip. */
#define BULK_MIN_LENGTH (64 * KIB)

/* What LZ4 must leave at most, in percent, to be worth sending one batch at a time. */
#define WORTH_COMPRESSING 85
#define WORTH_COMPRESSING_A_STREAM 25

/* Writes that wait for room are held all the same: all that the loop device has in flight. */
#define MAX_WAITING_MEMORY (36 * MIB)

static uint64_t memory_limit(const struct writes *writes)
{
    return options_queue_bytes(writes->options);
}

static bool is_in_bounds(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static bool looks_like_bulk(const struct writes *writes, const uint8_t *data, size_t length,
                            bool streaming)
{
    if (length < BULK_MIN_LENGTH)
        return false;
    return !writes->queue->has_mailbox || !writes->options->compress ||
           delta_estimate_compression(data, length) >
               (streaming ? WORTH_COMPRESSING_A_STREAM : WORTH_COMPRESSING);
}

/* Whether a whole block of a write that looks like bulk would make a small delta after all. */
static bool promises_delta(struct writes *writes, const struct block_write *write)
{
    if (!writes->options->diff)
        return false;
    const uint8_t *cached = cache_base(writes->cache, write->offset);
    if (delta_looks_promising(write->data, cached))
        return true;
    const struct fingerprints *prints = &writes->cache->fingerprints;
    if (!writes->queue->has_mailbox || prints->table.slots == 0)
        return false;
    if (!cached && fingerprints_resemble(prints, write->offset / VOLUME_BLOCK, write->data))
        return true;
    if (!writes->options->dedup || !copy_search_begin(&writes->search, write->origin))
        return false;
    struct fingerprint wanted = fingerprints_take(prints, write->data);
    struct twin twin;
    bool is_found = copies_find_twin(&writes->search, write->offset, &wanted, &twin);
    copy_search_end(&writes->search, write->origin, is_found);
    return is_found;
}

/* A request's bytes by class. The counters are shared memory, too dear to touch for each patch. */
struct tally {
    uint64_t bytes[CLASS_COUNT];
};

static void publish(struct writes *writes, const struct tally *tally)
{
    for (enum block_class each = 0; each < CLASS_COUNT; each++) {
        if (tally->bytes[each] == 0)
            continue;
        stats_add(&writes->stats->classes[each].written_bytes, tally->bytes[each]);
        stats_add(&writes->stats->written_bytes, tally->bytes[each]);
    }
    *writes->queued_sequence = writes->queue->last_sequence;
}

/* `patch` is NULL for a write of the loop device. */
static void enqueue(struct writes *writes, uint64_t offset, const uint8_t *data, size_t length,
                    const struct patch_header *patch, struct tally *tally)
{
    bool streaming = streak_extend(&writes->streak, offset, length) > STREAM_MIN_LENGTH;
    bool bulk = looks_like_bulk(writes, data, length, streaming);

    for (size_t done = 0; done < length;) {
        struct block_write write = {.offset = offset + done, .data = data + done};
        write.length = MIN(length - done, VOLUME_BLOCK - write.offset % VOLUME_BLOCK);
        bool whole = write.length == VOLUME_BLOCK;
        write.is_patch = patch && !whole;
        write.owner = write.is_patch ? patch->owner : 0;

        struct hint hint;
        if (!patch && whole && writes->hints.take(writes->hints.context, write.offset, &hint))
            write.hint = &hint;
        if (!patch)
            write.origin = cache_classify(writes->cache, write.offset, streaming && bulk);
        write.bulk = bulk && !write.hint && !(whole && promises_delta(writes, &write));
        tally->bytes[cache_class_of(writes->cache, write.offset, write.origin.block_class)] +=
            write.length;

        samples_see_write(writes->samples, &write);
        queue_add(writes->queue, &write);
        done += write.length;
    }
    log_debug("volume: %s of %zu bytes at %" PRIu64 " is queued, up to piece %" PRIu64,
              patch ? "patch" : "write", length, offset, writes->queue->last_sequence);
}

static int enqueue_patches(struct writes *writes, const uint8_t *patches, size_t length,
                           uint64_t lun_size, struct tally *tally)
{
    for (size_t at = 0; at < length;) {
        struct patch_header header;
        if (length - at < sizeof header)
            return -EINVAL;
        memcpy(&header, patches + at, sizeof header);
        at += sizeof header;
        if (header.length > length - at || !is_in_bounds(header.offset, header.length, lun_size))
            return -EINVAL;
        enqueue(writes, header.offset, patches + at, header.length, &header, tally);
        at += header.length;
    }
    return 0;
}

static bool has_too_many_patches(const struct writes *writes)
{
    return writes->queue->unstored_patches > writes->patch_backlog;
}

void writes_submit(struct writes *writes, struct request *request, uint64_t lun_size)
{
    uint64_t memory_before = writes->queue->memory;
    bool is_patch = request->kind == REQUEST_PATCH;
    struct tally tally = {0};
    int result = 0;
    if (is_patch)
        result = enqueue_patches(writes, request->data, request->length, lun_size, &tally);
    else if (is_in_bounds(request->offset, request->length, lun_size))
        enqueue(writes, request->offset, request->data, request->length, NULL, &tally);
    else
        result = -ENOSPC;
    publish(writes, &tally);

    bool has_room = !writes->waiting.head && memory_before <= memory_limit(writes);
    if (result < 0 || (has_room && !(is_patch && has_too_many_patches(writes)))) {
        request_answer(request, result, NULL);
    } else if (has_room) {
        requests_add(&writes->waiting_patches, request);
    } else {
        request->memory = writes->queue->memory - memory_before;
        requests_add(&writes->waiting, request);
        writes->waiting_memory += request->memory;
        stats_add(&writes->stats->memory_waits, 1);
    }
}

void writes_wake(struct writes *writes, uint64_t patch_backlog)
{
    writes->patch_backlog = patch_backlog;
    while (writes->waiting.head &&
           writes->queue->memory <= memory_limit(writes) + writes->waiting_memory) {
        struct request *request = requests_first(&writes->waiting);
        writes->waiting_memory -= request->memory;
        if (request->kind == REQUEST_PATCH)
            g_queue_push_tail_link(&writes->waiting_patches,
                                   g_queue_pop_head_link(&writes->waiting));
        else
            requests_finish(&writes->waiting, request, 0);
    }
    while (writes->waiting_patches.head && !has_too_many_patches(writes))
        requests_finish(&writes->waiting_patches, requests_first(&writes->waiting_patches), 0);
}

bool writes_wait_for_memory(const struct writes *writes)
{
    return writes->waiting.head;
}

bool writes_wait_for_pacer(const struct writes *writes)
{
    return writes->waiting_patches.head;
}

bool writes_have_room_to_wait(const struct writes *writes)
{
    return writes->waiting_memory < MAX_WAITING_MEMORY;
}

bool writes_would_pile_up(const struct writes *writes, bool target_is_failing)
{
    bool has_failed = writes->failed_at_sequence == writes->queue->durable_sequence + 1;
    return (target_is_failing || has_failed) && writes->queue->memory > memory_limit(writes);
}

uint64_t writes_oldest_us(const struct writes *writes)
{
    return MIN(requests_oldest_us(&writes->waiting), requests_oldest_us(&writes->waiting_patches));
}

void writes_fail(struct writes *writes)
{
    if (writes->waiting.head)
        writes->failed_at_sequence = writes->queue->durable_sequence + 1;
    requests_fail(&writes->waiting, UINT64_MAX);
    requests_fail(&writes->waiting_patches, UINT64_MAX);
    writes->waiting_memory = 0;
}
