#include "tests/sim/model.h"

#include <inttypes.h>
#include <string.h>

static struct change *change_at(const struct model *model, unsigned number)
{
    return model->changes->pdata[number];
}

static const struct barrier *barrier_at(const struct model *model, unsigned number)
{
    return &g_array_index(model->barriers, struct barrier, number);
}

static void free_change(void *change)
{
    g_free(((struct change *)change)->extent.data);
    g_free(change);
}

static void apply(struct image *image, const struct change *change)
{
    memcpy(image->bytes + change->extent.offset, change->extent.data, change->extent.length);
    memset(image->is_open + change->extent.offset, change->is_in_doubt, change->extent.length);
}

unsigned model_add(struct model *model, struct change change)
{
    change.extent.data = g_memdup2(change.extent.data, change.extent.length);
    g_ptr_array_add(model->changes, g_memdup2(&change, sizeof change));
    apply(&model->latest, &change);
    return model->changes->len - 1;
}

void model_init(struct model *model, const uint8_t *content)
{
    model->changes = g_ptr_array_new_with_free_func(free_change);
    model->barriers = g_array_new(false, false, sizeof(struct barrier));
    model->acknowledged_count = 0;
    model_add(model, (struct change){.extent = {0, LUN_SIZE, (uint8_t *)content}});
    model_acknowledge(model, 1);
}

void model_clear(struct model *model)
{
    g_ptr_array_unref(model->changes);
    g_array_unref(model->barriers);
}

/* Flushes pass a discard that is under way, so it may be among the acknowledged changes already. */
void model_set_doubt(struct model *model, unsigned number, bool is_in_doubt)
{
    change_at(model, number)->is_in_doubt = is_in_doubt;
    change_at(model, number)->doubted_until_us = world_now_us;
    for (unsigned i = number; i < model->changes->len; i++) {
        apply(&model->latest, change_at(model, i));
        if (i < model->acknowledged_count)
            apply(&model->acknowledged, change_at(model, i));
    }
}

void model_lose_patches(struct model *model, uint64_t owner)
{
    for (unsigned i = model->acknowledged_count; i < model->changes->len; i++)
        if (change_at(model, i)->owner == owner && !change_at(model, i)->is_in_doubt)
            model_set_doubt(model, i, true);
}

void model_acknowledge(struct model *model, unsigned count)
{
    while (model->acknowledged_count < count)
        apply(&model->acknowledged, change_at(model, model->acknowledged_count++));
    while (model->barriers->len > 0 && barrier_at(model, 0)->covered <= count)
        g_array_remove_index(model->barriers, 0);
}

void model_add_barrier(struct model *model, unsigned count)
{
    struct barrier barrier = {count, model->changes->len};
    if (count > model->acknowledged_count)
        g_array_append_val(model->barriers, barrier);
}

/* Clears `wrong` for each byte of `seen` that the change accounts for. */
static void explain(const struct change *change, const struct extent *seen, uint8_t *restrict wrong)
{
    uint64_t from = MAX(seen->offset, change->extent.offset);
    uint64_t to = MIN(extent_end(seen), extent_end(&change->extent));
    const uint8_t *got = seen->data, *written = change->extent.data;
    uint64_t start = seen->offset, change_start = change->extent.offset;
    for (uint64_t at = from; at < to; at++)
        wrong[at - start] &= got[at - start] != written[at - change_start];
}

/* The offset of a byte that is neither as in `image` nor from one of the changes, or -1. */
static int64_t find_wrong_byte(const struct model *model, const struct image *image,
                               unsigned first_change, unsigned end_change,
                               const struct extent *seen)
{
    static uint8_t wrong[LUN_SIZE];
    const uint8_t *got = seen->data, *expected = image->bytes + seen->offset;
    const bool *is_open = image->is_open + seen->offset;
    size_t length = seen->length;
    if (memcmp(got, expected, length) == 0)
        return -1;
    for (size_t i = 0; i < length; i++)
        wrong[i] = (got[i] != expected[i]) & !is_open[i];
    for (unsigned i = first_change; i < end_change; i++)
        explain(change_at(model, i), seen, wrong);
    const uint8_t *first = memchr(wrong, true, length);
    return first ? (int64_t)seen->offset + (first - wrong) : -1;
}

static void check_barrier(const struct model *model, const struct barrier *barrier,
                          const struct extent *all)
{
    static struct image covered;
    int64_t later = find_wrong_byte(model, &model->acknowledged, model->acknowledged_count,
                                    barrier->ordered, all);
    if (later < 0)
        return;
    covered = model->acknowledged;
    for (unsigned i = model->acknowledged_count; i < barrier->covered; i++)
        apply(&covered, change_at(model, i));
    int64_t at = find_wrong_byte(model, &covered, MAX(barrier->covered, model->acknowledged_count),
                                 model->changes->len, all);
    if (at >= 0)
        world_fail("after a crash, byte %" PRId64
                   " from behind a barrier is there, and byte %" PRId64 " from before it is not",
                   later, at);
}

void model_check_crash_state(const struct model *model, const uint8_t *image)
{
    struct extent all = {0, LUN_SIZE, (uint8_t *)image};
    int64_t at = find_wrong_byte(model, &model->acknowledged, model->acknowledged_count,
                                 model->changes->len, &all);
    if (at >= 0)
        world_fail(
            "after a crash, byte %" PRId64 " is neither what a flush acknowledged, nor newer", at);
    for (unsigned i = 0; i < model->barriers->len; i++)
        check_barrier(model, barrier_at(model, i), &all);
}

void model_check_read(const struct model *model, const struct extent *read, unsigned count,
                      uint64_t since_us)
{
    /* Only the read's own range of this image is made. */
    static struct image then;
    for (unsigned i = 0; i < count; i++) {
        const struct change *change = change_at(model, i);
        uint64_t from = MAX(read->offset, change->extent.offset);
        uint64_t to = MIN(extent_end(read), extent_end(&change->extent));
        if (from >= to)
            continue;
        struct change part = {
            .extent = {from, to - from, change->extent.data + (from - change->extent.offset)},
            .is_in_doubt = change->is_in_doubt || change->doubted_until_us >= since_us,
        };
        apply(&then, &part);
    }
    int64_t at = find_wrong_byte(model, &then, count, model->changes->len, read);
    if (at >= 0)
        world_fail("a read gave a stale or foreign byte at %" PRId64, at);
}
