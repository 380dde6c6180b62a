#include "agent/volume/bad_blocks.h"

#include <assert.h>
#include <inttypes.h>

#include "common/log.h"

#define MAX_IN_FLIGHT 32
#define RETRIES 2

struct probe {
    struct job job;
    uint8_t data[VOLUME_BLOCK];
};

static job_end end_probe;

static void start_probe(struct bad_blocks *bad_blocks, uint64_t offset, uint64_t now)
{
    struct probe *probe = g_new(struct probe, 1);
    struct command read = {
        .kind = COMMAND_READ,
        .offset = offset,
        .length = MIN(VOLUME_BLOCK, dispatch_lun(bad_blocks->dispatch)->size - offset),
        .data = probe->data,
    };
    probe->job = job_new(read, ROLE_WRITE, end_probe, bad_blocks);
    probe->job.retries = RETRIES;
    bad_blocks->in_flight++;
    dispatch_start(bad_blocks->dispatch, &probe->job, now);
}

static bool was_found_before(const struct bad_blocks *bad_blocks, uint64_t block)
{
    for (uint64_t i = 0; i < MIN(bad_blocks->found_count, BAD_BLOCKS_REMEMBERED); i++)
        if (bad_blocks->found[i] == block)
            return true;
    return false;
}

static void give_up(struct bad_blocks *bad_blocks, struct piece *patch)
{
    struct channel *channel = bad_blocks->channel;
    log_error("the target cannot read the block at byte %" PRIu64 " of the LUN, so %u bytes "
              "written to it are lost; the file's next fsync fails",
              round_down(patch->offset, VOLUME_BLOCK), patch->length);
    patch->is_dropped = true;
    samples_forget(bad_blocks->samples, patch->offset, patch->length);
    channel->lost_patch_owners[channel->lost_patch_count % CHANNEL_LOST_PATCHES] = patch->owner;
    channel->lost_patch_count++;
}

/* Only up to a write of the whole block, which mends it. Returns whether there were any. */
static bool give_up_patches(struct bad_blocks *bad_blocks, uint64_t block)
{
    if (!was_found_before(bad_blocks, block))
        bad_blocks->found[bad_blocks->found_count++ % BAD_BLOCKS_REMEMBERED] = block;
    struct piece *piece = queue_find(bad_blocks->queue, block);
    while (piece->older)
        piece = piece->older;
    bool any = false;
    for (; piece && piece->length < VOLUME_BLOCK; piece = piece->newer) {
        if (piece->is_patch)
            give_up(bad_blocks, piece);
        any |= piece->is_patch;
    }
    return any;
}

static void end_search(struct bad_blocks *bad_blocks)
{
    bad_blocks->stage = SEARCH_NONE;
    g_clear_pointer(&bad_blocks->suspects, g_array_unref);
    g_clear_pointer(&bad_blocks->unreadable, g_array_unref);
}

static void conclude(struct bad_blocks *bad_blocks, uint64_t now)
{
    const GArray *unreadable = bad_blocks->unreadable;
    bool has_removed = false;
    if (bad_blocks->stage == SEARCH_CONFIRM && health_trusts_lun(bad_blocks->health))
        for (unsigned i = 0; i < unreadable->len; i++)
            has_removed |= give_up_patches(bad_blocks, g_array_index(unreadable, uint64_t, i));
    if (has_removed)
        queue_remove_dropped(bad_blocks->queue);
    if (bad_blocks->stage != SEARCH_CUT_SHORT)
        health_note(bad_blocks->health, has_removed ? EVENT_CAUSE_REMOVED : EVENT_CAUSE_REMAINS,
                    NULL, now);
    end_search(bad_blocks);
}

static void go_on(struct bad_blocks *bad_blocks, uint64_t now)
{
    GArray *suspects = bad_blocks->suspects;
    while (suspects->len > 0 && bad_blocks->in_flight < MAX_IN_FLIGHT &&
           bad_blocks->stage != SEARCH_CUT_SHORT) {
        start_probe(bad_blocks, g_array_index(suspects, uint64_t, suspects->len - 1), now);
        g_array_set_size(suspects, suspects->len - 1);
    }
    if (bad_blocks->in_flight > 0)
        return;
    if (bad_blocks->stage != SEARCH_SUSPECTS || bad_blocks->unreadable->len == 0) {
        conclude(bad_blocks, now);
        return;
    }
    /* Far away, and not the first block, which the target is sure to have in its cache. */
    uint64_t size = dispatch_lun(bad_blocks->dispatch)->size;
    uint64_t control = (g_array_index(bad_blocks->unreadable, uint64_t, 0) + size / 2) % size;
    bad_blocks->stage = SEARCH_CONTROL;
    start_probe(bad_blocks, round_down(control, VOLUME_BLOCK), now);
}

static void end_probe(struct job *job, uint64_t now)
{
    struct bad_blocks *bad_blocks = job->owner;
    uint64_t block = job->command.offset;
    enum command_result result = job->command.result;
    bad_blocks->in_flight--;
    g_free(job);

    if (result == RESULT_LOST) {
        bad_blocks->stage = SEARCH_CUT_SHORT;
    } else if (bad_blocks->stage == SEARCH_CONTROL && result == RESULT_DONE) {
        bad_blocks->stage = SEARCH_CONFIRM;
        GArray *empty = bad_blocks->suspects;
        bad_blocks->suspects = bad_blocks->unreadable;
        bad_blocks->unreadable = empty;
    } else if (bad_blocks->stage != SEARCH_CONTROL && result == RESULT_FAILED) {
        bool may_pass = now < bad_blocks->patient_until_us && !was_found_before(bad_blocks, block);
        g_array_append_val(may_pass ? bad_blocks->suspects : bad_blocks->unreadable, block);
    }
    go_on(bad_blocks, now);
}

static bool was_in_flight(const struct piece *piece)
{
    return piece->is_patch && piece->state == PIECE_SENT;
}

static bool is_first_in_its_block(const struct piece *piece)
{
    while ((piece = piece->older))
        if (was_in_flight(piece))
            return false;
    return true;
}

void bad_blocks_search(struct bad_blocks *bad_blocks, uint64_t now)
{
    assert(bad_blocks->stage == SEARCH_NONE);
    bad_blocks->stage = SEARCH_SUSPECTS;
    bad_blocks->suspects = g_array_new(false, false, sizeof(uint64_t));
    bad_blocks->unreadable = g_array_new(false, false, sizeof(uint64_t));
    bad_blocks->patient_until_us = now + bad_blocks->patience_us;
    for (const struct piece *piece = bad_blocks->queue->oldest; piece; piece = piece->next) {
        uint64_t block = round_down(piece->offset, VOLUME_BLOCK);
        if (was_in_flight(piece) && is_first_in_its_block(piece))
            g_array_append_val(bad_blocks->suspects, block);
    }
    go_on(bad_blocks, now);
}
