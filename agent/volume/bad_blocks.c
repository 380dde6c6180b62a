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

static void start_probe(struct bad_blocks *bad_blocks, uint64_t offset, job_end *end, uint64_t now)
{
    uint64_t length = MIN(VOLUME_BLOCK, dispatch_lun(bad_blocks->dispatch)->size - offset);
    struct probe *probe = g_new(struct probe, 1);
    probe->job = job_new(
        (struct command){
            .kind = COMMAND_READ, .offset = offset, .length = length, .data = probe->data},
        ROLE_WRITE, end, bad_blocks);
    probe->job.retries = RETRIES;
    bad_blocks->in_flight++;
    dispatch_start(bad_blocks->dispatch, &probe->job, now);
}

static void give_up_patches(struct bad_blocks *bad_blocks, uint64_t block)
{
    struct channel *channel = bad_blocks->channel;
    for (struct piece *piece = queue_find(bad_blocks->queue, block); piece; piece = piece->older) {
        if (!piece->is_patch)
            continue;
        log_error("the target cannot read the block at byte %" PRIu64 " of the LUN, so %u bytes "
                  "written to it are lost; the file's next fsync fails",
                  block, piece->length);
        piece->is_lost = true;
        samples_forget(bad_blocks->samples, piece->offset, piece->length);
        channel->lost_patch_owners[channel->lost_patch_count % CHANNEL_LOST_PATCHES] = piece->owner;
        channel->lost_patch_count++;
    }
}

static void end_search(struct bad_blocks *bad_blocks)
{
    g_clear_pointer(&bad_blocks->suspects, g_array_unref);
    g_clear_pointer(&bad_blocks->unreadable, g_array_unref);
}

/* If nothing can be read, the trouble is the whole disk's, and may pass with no loss. */
static void end_control(struct job *job, uint64_t now)
{
    struct bad_blocks *bad_blocks = job->owner;
    const GArray *unreadable = bad_blocks->unreadable;
    if (job->command.result == RESULT_FAILED) {
        health_note(bad_blocks->health, EVENT_CAUSE_REMAINS, NULL, now);
    } else if (job_is_done(job) && health_trusts_lun(bad_blocks->health)) {
        for (unsigned i = 0; i < unreadable->len; i++)
            give_up_patches(bad_blocks, g_array_index(unreadable, uint64_t, i));
        queue_remove_lost(bad_blocks->queue);
        health_note(bad_blocks->health, EVENT_CAUSE_REMOVED, NULL, now);
    }
    bad_blocks->in_flight--;
    g_free(job);
    end_search(bad_blocks);
}

static job_end end_probe;

static void go_on(struct bad_blocks *bad_blocks, uint64_t now)
{
    GArray *suspects = bad_blocks->suspects;
    while (suspects->len > 0 && bad_blocks->in_flight < MAX_IN_FLIGHT &&
           !bad_blocks->is_cut_short) {
        start_probe(bad_blocks, g_array_index(suspects, uint64_t, suspects->len - 1), end_probe,
                    now);
        g_array_set_size(suspects, suspects->len - 1);
    }
    if (bad_blocks->in_flight > 0)
        return;
    if (bad_blocks->unreadable->len > 0 && !bad_blocks->is_cut_short) {
        start_probe(bad_blocks, 0, end_control, now);
        return;
    }
    if (!bad_blocks->is_cut_short)
        health_note(bad_blocks->health, EVENT_CAUSE_REMAINS, NULL, now);
    end_search(bad_blocks);
}

static void end_probe(struct job *job, uint64_t now)
{
    struct bad_blocks *bad_blocks = job->owner;
    bad_blocks->in_flight--;
    bad_blocks->is_cut_short |= job->command.result == RESULT_LOST;
    if (job->command.result == RESULT_FAILED)
        g_array_append_val(bad_blocks->unreadable, job->command.offset);
    g_free(job);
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
    assert(!bad_blocks->suspects);
    bad_blocks->suspects = g_array_new(false, false, sizeof(uint64_t));
    bad_blocks->unreadable = g_array_new(false, false, sizeof(uint64_t));
    bad_blocks->is_cut_short = false;
    for (const struct piece *piece = bad_blocks->queue->oldest; piece; piece = piece->next) {
        uint64_t block = round_down(piece->offset, VOLUME_BLOCK);
        if (was_in_flight(piece) && is_first_in_its_block(piece))
            g_array_append_val(bad_blocks->suspects, block);
    }
    go_on(bad_blocks, now);
}
