#include "tests/sim/workload.h"

#include <inttypes.h>
#include <string.h>

#include "common/log.h"
#include "tests/sim/collision.h"

#define WORKLOAD_SIZE (LUN_SIZE - WORKLOAD_OFFSET)
#define FILES 3
#define MAX_PATCHES 24
#define NEAR_SLOT 64

struct pending {
    struct workload *workload;
    enum request_kind kind;
    uint64_t offset, since_us;
    unsigned changes_before; /* and so the number of its own, if it is one */
    int *refusal;            /* only while it is being submitted */
};

static const char *const kind_names[] = {
    [REQUEST_READ] = "read",       [REQUEST_WRITE] = "write",     [REQUEST_PATCH] = "patch",
    [REQUEST_FLUSH] = "flush",     [REQUEST_DISCARD] = "discard", [REQUEST_GROW] = "grow",
    [REQUEST_BARRIER] = "barrier", [REQUEST_FETCH] = "fetch",
};

void workload_collect_lost_patches(struct workload *workload)
{
    const struct channel *channel = workload->channel;
    for (; workload->lost_patches < channel->lost_patch_count; workload->lost_patches++) {
        if (!workload->patches_may_be_lost)
            world_fail("a patch was given up, though every block can be read");
        model_lose_patches(
            &workload->model,
            channel->lost_patch_owners[workload->lost_patches % CHANNEL_LOST_PATCHES]);
    }
}

static void check_success(struct pending *pending, const void *data, size_t length)
{
    struct model *model = &pending->workload->model;
    if (pending->kind == REQUEST_READ)
        model_check_read(model, &(struct extent){pending->offset, length, (uint8_t *)data},
                         pending->changes_before, pending->since_us);
    if (pending->kind == REQUEST_FLUSH)
        model_acknowledge(model, pending->changes_before);
    if (pending->kind == REQUEST_BARRIER)
        model_add_barrier(model, pending->changes_before);
    if (pending->kind == REQUEST_DISCARD && !pending->refusal)
        model_set_doubt(model, pending->changes_before, false);
}

static void reply(void *cookie, int result, const void *data, size_t length)
{
    g_autofree struct pending *pending = cookie;
    struct workload *workload = pending->workload;
    log_debug("workload: the %s at %" PRIu64 " is answered with %d", kind_names[pending->kind],
              pending->offset, result);
    world_record(pending->kind ^ (uint64_t)result << 8);
    workload->unanswered--;
    workload->failed += result < 0;
    workload_collect_lost_patches(workload);
    if (pending->refusal)
        *pending->refusal = result;

    if (result == 0)
        check_success(pending, data, length);
    else if (!(pending->kind == REQUEST_READ || pending->kind == REQUEST_FETCH
                   ? workload->reads_may_fail
                   : workload->writes_may_fail))
        world_fail("a %s failed, though no fault of this run excuses that",
                   kind_names[pending->kind]);
}

/* Returns false if it was refused at once. A write that fails later is still queued. */
static bool submit(struct workload *workload, struct request request)
{
    log_debug("workload: %s, %" PRIu64 " bytes at %" PRIu64, kind_names[request.kind],
              request.length, request.offset);
    int refusal = 1;
    struct pending *pending = g_new(struct pending, 1);
    *pending = (struct pending){
        workload, request.kind, request.offset, world_now_us, workload->model.changes->len,
        &refusal};
    request.reply = reply;
    request.cookie = pending;
    workload->unanswered++;
    volume_submit(workload->volume, request, world_now_us);
    if (refusal == 1)
        pending->refusal = NULL;
    return refusal >= 0;
}

static struct extent random_extent(uint32_t unit, uint32_t max_length, uint8_t *data)
{
    uint32_t length = round_up(random_scale(max_length), unit);
    /* Half of them meet in a few blocks. */
    uint32_t room = one_in(2) ? MAX(length, 3 * BLOCK) : WORKLOAD_SIZE;
    return (struct extent){WORKLOAD_OFFSET + round_down(random_below(room - length + 1), unit),
                           length, data};
}

/* Each kind of content tempts the encoder, or the block cache, in its own way. */
static void invent_content(const struct model *model, const struct extent *extent)
{
    const struct change *earlier = model->changes->pdata[random_below(model->changes->len)];
    memcpy(extent->data, model->latest.bytes + extent->offset, extent->length);
    switch (random_below(7)) {
    case 0:
        random_fill(extent->data, extent->length);
        return;
    case 1:
        memset(extent->data, 0, extent->length);
        break;
    case 2:
        memcpy(extent->data, model->latest.bytes + random_below(LUN_SIZE - extent->length + 1),
               extent->length);
        break;
    case 3:
        if (earlier->extent.offset > extent->offset ||
            extent_end(&earlier->extent) < extent_end(extent))
            earlier = model->changes->pdata[0];
        memcpy(extent->data, earlier->extent.data + (extent->offset - earlier->extent.offset),
               extent->length);
        break;
    case 4:
        memcpy(extent->data,
               model->latest.bytes + round_down(random_below(LUN_SIZE - extent->length + 1), BLOCK),
               extent->length);
        break;
    default:
        break;
    }
    for (uint32_t edits = random_below(4); edits > 0; edits--) {
        uint32_t length = random_scale(MIN(extent->length, 300));
        random_fill(extent->data + random_below(extent->length - length + 1), length);
    }
}

/* Mostly right, but it may miss anything. */
static struct hint invent_hint(const struct model *model, const struct extent *block)
{
    struct hint hint = {0};
    for (uint32_t at = 0; at < BLOCK; at += HINT_BYTES_PER_BIT) {
        uint32_t bit = at / HINT_BYTES_PER_BIT;
        if (memcmp(block->data + at, model->latest.bytes + block->offset + at,
                   HINT_BYTES_PER_BIT) != 0)
            hint.words[bit / 64] |= UINT64_C(1) << bit % 64;
    }
    if (one_in(4))
        hint.words[random_below(HINT_WORDS)] = 0;
    return hint;
}

bool workload_take_hint(void *context, uint64_t offset, struct hint *hint)
{
    (void)offset;
    const struct workload *workload = context;
    if (workload->hint)
        *hint = *workload->hint;
    return workload->hint;
}

struct block_origin workload_look_at_class(void *context, uint64_t offset)
{
    (void)context, (void)offset;
    return (struct block_origin){one_in(2) ? CLASS_DATA : random_below(CLASS_KEPT),
                                 random_scale(PROGRAM_NUMBERS) - 1};
}

static void submit_write(struct workload *workload, const struct extent *extent)
{
    struct request request = {.kind = REQUEST_WRITE,
                              .offset = extent->offset,
                              .length = extent->length,
                              .data = extent->data};
    if (submit(workload, request))
        model_add(&workload->model, (struct change){.extent = *extent});
}

static uint32_t write_unit(const struct workload *workload)
{
    return workload->whole_blocks_only || one_in(2) ? BLOCK : workload->lun->write_unit;
}

static void submit_any_write(struct workload *workload)
{
    static uint8_t data[LUN_SIZE];
    struct extent extent = random_extent(write_unit(workload), 3 * BLOCK, data);
    if (one_in(8)) {
        extent.length = round_up(64 * KIB + random_below(32 * KIB), BLOCK);
        extent.offset = WORKLOAD_OFFSET + round_down(random_below(WORKLOAD_SIZE - extent.length),
                                                     write_unit(workload));
    }
    invent_content(&workload->model, &extent);

    struct hint hint;
    if (extent.length == BLOCK && extent.offset % BLOCK == 0 && one_in(2)) {
        hint = invent_hint(&workload->model, &extent);
        workload->hint = &hint;
    }
    submit_write(workload, &extent);
    workload->hint = NULL;
}

/*
 * As the held ranges of one page lie: in a row, with gaps. One of them is out of turn, as if from
 * an earlier or a later drain.
 */
static struct extent place_near(uint64_t block, unsigned index, unsigned count, bool stray_is_first)
{
    unsigned stray = stray_is_first ? 0 : count - 1, turn = index - stray_is_first;
    unsigned slot = index == stray ? count / 2 : turn + (turn >= count / 2);
    return (struct extent){.offset = block + (uint64_t)slot * NEAR_SLOT,
                           .length = random_scale(NEAR_SLOT)};
}

static void submit_patches(struct workload *workload)
{
    static uint8_t message[MAX_PATCHES * (sizeof(struct patch_header) + BLOCK)];
    struct change patches[MAX_PATCHES];
    uint64_t owner = 1 + random_below(FILES);
    unsigned count = random_scale(MAX_PATCHES);
    bool are_near = one_in(4), stray_is_first = one_in(2);
    uint64_t block = random_extent(BLOCK, BLOCK, NULL).offset;
    uint8_t *end = message;
    for (unsigned i = 0; i < count; i++) {
        struct extent extent =
            are_near ? place_near(block, i, count, stray_is_first) : random_extent(1, BLOCK, NULL);
        extent.data = end + sizeof(struct patch_header);
        invent_content(&workload->model, &extent);
        memcpy(end, &(struct patch_header){extent.offset, owner, extent.length},
               sizeof(struct patch_header));
        end = extent.data + extent.length;
        patches[i] = (struct change){.extent = extent, .owner = owner};
    }
    if (submit(workload,
               (struct request){.kind = REQUEST_PATCH, .length = end - message, .data = message}))
        for (unsigned i = 0; i < count; i++)
            model_add(&workload->model, patches[i]);
}

static void submit_discard(struct workload *workload)
{
    static uint8_t zeros[LUN_SIZE];
    struct extent extent = random_extent(write_unit(workload), 8 * BLOCK, zeros);
    unsigned unanswered = workload->unanswered;
    struct request request = {
        .kind = REQUEST_DISCARD, .offset = extent.offset, .length = extent.length};
    if (submit(workload, request))
        model_add(
            &workload->model,
            (struct change){.extent = extent, .is_in_doubt = workload->unanswered > unanswered});
}

/* Now and then so many that some must wait for their answers, as from fstrim. */
static void submit_discards(struct workload *workload)
{
    for (uint32_t count = one_in(20) ? 80 : 1; count > 0; count--)
        submit_discard(workload);
}

void workload_submit_flush(struct workload *workload)
{
    submit(workload, (struct request){.kind = REQUEST_FLUSH});
}

void workload_submit_hot_read(struct workload *workload)
{
    submit(workload, (struct request){.kind = REQUEST_READ,
                                      .offset = WORKLOAD_OFFSET + random_below(10) * BLOCK,
                                      .length = random_scale(3) * BLOCK});
}

void workload_submit_change(struct workload *workload)
{
    if (workload->lun->discards && one_in(3))
        submit_discard(workload);
    else if (one_in(4))
        submit_patches(workload);
    else
        submit_any_write(workload);
}

void workload_submit_barrier(struct workload *workload)
{
    submit(workload, (struct request){.kind = REQUEST_BARRIER});
}

void workload_submit_marker(struct workload *workload)
{
    uint8_t data[BLOCK];
    random_fill(data, sizeof data);
    submit_write(workload, &(struct extent){MARKER_OFFSET, BLOCK, data});
}

void workload_submit_collision(struct workload *workload)
{
    uint8_t data[BLOCK];
    memcpy(data, workload->model.latest.bytes + LUN_SIZE - BLOCK, BLOCK);
    collision_swap(data);
    submit_write(workload, &(struct extent){LUN_SIZE - BLOCK, BLOCK, data});
}

static void give_cache_hint(struct workload *workload, const struct extent *range)
{
    if (one_in(3))
        volume_drop_range(workload->volume, range->offset, range->length);
    else if (volume_keep_range(workload->volume, range->offset, range->length) == 0)
        submit(workload, (struct request){.kind = REQUEST_FETCH,
                                          .offset = range->offset,
                                          .length = range->length});
}

void workload_submit_any(struct workload *workload)
{
    uint32_t choice = random_below(100);
    struct extent read = random_extent(one_in(2) ? BLOCK : SECTOR, 8 * BLOCK, NULL);
    if (one_in(30))
        give_cache_hint(workload, &read);
    if (choice < 40)
        submit_any_write(workload);
    else if (choice < 55)
        submit_patches(workload);
    else if (choice < 82)
        submit(workload, (struct request){
                             .kind = REQUEST_READ, .offset = read.offset, .length = read.length});
    else if (choice < 85 && workload->lun->discards)
        submit_discards(workload);
    else if (choice < 86)
        submit(workload, (struct request){.kind = REQUEST_GROW});
    else if (choice < 90)
        workload_submit_barrier(workload);
    else
        workload_submit_flush(workload);
}
