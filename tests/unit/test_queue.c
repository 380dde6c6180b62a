/*
 * The queue against a target that finishes commands in any order and loses its cache. Reads must
 * always see the last write, and whatever leaves the queue must be durable.
 */
#include "tests/unit/unit.h"

#include <string.h>

#include "agent/volume/queue.h"
#include "agent/volume/samples.h"
#include "common/util.h"

#define SIZE (4 * VOLUME_BLOCK)
#define SECTOR 512

struct world {
    GRand *random;
    struct queue queue;
    GPtrArray *sectors, *batch; /* in flight */
    uint64_t batch_flushes;
    unsigned released;
    uint8_t written[SIZE], cached[SIZE], durable[SIZE];
};

static uint32_t below(struct world *world, uint32_t limit)
{
    return g_rand_int_range(world->random, 0, limit);
}

static void write_something(struct world *world)
{
    uint32_t unit = (uint32_t[]){1, SECTOR, VOLUME_BLOCK}[below(world, 3)];
    uint32_t offset = round_down(below(world, SIZE), unit);
    uint32_t room = VOLUME_BLOCK - offset % VOLUME_BLOCK;
    uint32_t length = round_up(1 + below(world, MIN(room, 700)), unit);
    memset(world->written + offset, below(world, 256), length);
    queue_add(&world->queue, &(struct block_write){offset, length, world->written + offset,
                                                   .bulk = below(world, 3) == 0});
}

static void assert_apart(const GPtrArray *flying, const struct piece *piece, uint32_t unit)
{
    for (unsigned i = 0; i < flying->len; i++) {
        const struct piece *other = flying->pdata[i];
        assert_true(round_up(other->offset + other->length, unit) <= piece->offset ||
                    round_up(piece->offset + piece->length, unit) <= other->offset);
    }
}

static void send_sectors(struct world *world)
{
    for (struct piece **place = &world->queue.lanes[LANE_SECTORS].head; *place;) {
        if (queue_turn(&world->queue, *place) == TURN_WAIT || below(world, 4) == 0) {
            place = &(*place)->next_in_lane;
            continue;
        }
        assert_apart(world->sectors, *place, SECTOR);
        assert_apart(world->batch, *place, VOLUME_BLOCK);
        g_ptr_array_add(world->sectors, queue_take(&world->queue, place));
    }
}

static void send_batch(struct world *world)
{
    if (world->batch->len > 0 || world->batch_flushes)
        return;
    struct piece **head = &world->queue.lanes[LANE_BATCH].head;
    while (*head && queue_turn(&world->queue, *head) != TURN_WAIT && below(world, 8) > 0) {
        assert_apart(world->sectors, *head, VOLUME_BLOCK);
        if (queue_turn(&world->queue, *head) == TURN_GO)
            assert_apart(world->batch, *head, VOLUME_BLOCK);
        g_ptr_array_add(world->batch, queue_take(&world->queue, head));
    }
    if (below(world, 3) == 0)
        world->batch_flushes = queue_flushable(&world->queue, UINT64_MAX);
}

static void store(struct world *world, struct piece *piece)
{
    assert_true(queue_blocks_read(&world->queue, piece->offset, 1));
    memcpy(world->cached + piece->offset, piece->data, piece->length);
    queue_mark_stored(&world->queue, piece);
}

static void finish_sector_write(struct world *world)
{
    if (world->sectors->len > 0)
        store(world, g_ptr_array_remove_index(world->sectors, below(world, world->sectors->len)));
}

static void finish_batch(struct world *world)
{
    while (world->batch->len > 0)
        store(world, g_ptr_array_remove_index(world->batch, 0));
    if (world->batch_flushes)
        memcpy(world->durable, world->cached, SIZE);
    for (struct piece *piece; (piece = queue_pop_durable(&world->queue, world->batch_flushes));
         g_free(piece))
        world->released++;
    world->batch_flushes = 0;
}

static void drop_commands(struct world *world)
{
    g_ptr_array_set_size(world->sectors, 0);
    g_ptr_array_set_size(world->batch, 0);
    world->batch_flushes = 0;
}

static void refuse_batch(struct world *world)
{
    while (world->sectors->len > 0)
        finish_sector_write(world);
    drop_commands(world);
    queue_resend(&world->queue);
}

static void cut_power(struct world *world)
{
    drop_commands(world);
    for (uint32_t at = 0; at < SIZE; at += SECTOR)
        if (below(world, 2))
            memcpy(world->durable + at, world->cached + at, SECTOR);
    memcpy(world->cached, world->durable, SIZE);
    queue_replay(&world->queue);
    queue_set_mailbox(&world->queue, below(world, 4) > 0);
}

static void check_read(struct world *world)
{
    uint8_t seen[SIZE];
    uint32_t offset = below(world, SIZE), length = 1 + below(world, MIN(SIZE - offset, 6000));
    memcpy(seen, world->cached + offset, length);
    if (queue_covers(&world->queue, offset, length))
        memset(seen, 0xee, length);
    queue_show(&world->queue, 0, offset, seen, length);
    assert_int_equal(memcmp(seen, world->written + offset, length), 0);
}

static void run_world(guint32 seed)
{
    static void (*const common[])(struct world *) = {
        write_something,     write_something,     send_sectors, send_batch,
        finish_sector_write, finish_sector_write, finish_batch,
    };
    g_autofree struct world *world = g_new0(struct world, 1);
    world->random = g_rand_new_with_seed(seed);
    world->sectors = g_ptr_array_new();
    world->batch = g_ptr_array_new();
    queue_init(&world->queue, SECTOR);

    for (int step = 0; step < 3000; step++) {
        uint32_t luck = below(world, 100);
        (luck == 0 ? cut_power : luck == 1 ? refuse_batch : common[luck % 7])(world);
        check_read(world);
    }
    for (int step = 0; world->queue.oldest; step++) {
        assert_true(step < 100000);
        common[2 + step % 5](world);
    }
    assert_memory_equal(world->durable, world->written, SIZE);
    assert_int_equal(world->queue.memory + world->queue.stored_memory, 0);
    assert_int_equal(world->queue.durable_sequence, world->released);
    queue_clear(&world->queue);
    g_ptr_array_unref(world->sectors);
    g_ptr_array_unref(world->batch);
    g_rand_free(world->random);
}

static void random_histories_lose_nothing(void **state)
{
    (void)state;
    for (guint32 seed = 0; seed < 60; seed++)
        run_world(seed);
}

static void a_rewrite_keeps_a_hint_only_if_both_have_one(void **state)
{
    (void)state;
    static const uint8_t block[VOLUME_BLOCK];
    struct queue queue;
    queue_init(&queue, SECTOR);
    queue_add(&queue, &(struct block_write){0, VOLUME_BLOCK, block, .hint = &(struct hint){{1}}});
    queue_add(&queue, &(struct block_write){0, VOLUME_BLOCK, block, .hint = &(struct hint){{4}}});
    assert_int_equal(piece_hint(queue.newest)->words[0], 5);
    queue_add(&queue, &(struct block_write){100, 1, block, .hint = NULL});
    assert_ptr_equal(queue.oldest, queue.newest);
    assert_null(piece_hint(queue.newest));
    queue_clear(&queue);
}

static int count_samples(const struct samples *samples, const struct queue *queue)
{
    struct sample selected[SAMPLE_COUNT];
    samples_select(samples, queue, selected);
    int count = 0;
    for (int i = 0; i < SAMPLE_COUNT; i++)
        count += selected[i].length > 0;
    return count;
}

static void our_own_writes_never_make_the_lun_look_foreign(void **state)
{
    (void)state;
    uint8_t block[VOLUME_BLOCK] = {0};
    struct queue queue;
    queue_init(&queue, SECTOR);
    struct samples samples = {0};
    samples_set_superblock(&samples, 1128, block, SECTOR);
    assert_int_equal(count_samples(&samples, &queue), 2);

    struct block_write write = {0, VOLUME_BLOCK, block, .hint = NULL};
    samples_see_write(&samples, &write);
    queue_add(&queue, &write);
    assert_int_equal(count_samples(&samples, &queue), 2);
    queue_take(&queue, &queue.lanes[LANE_SECTORS].head);
    queue_replay(&queue);
    assert_int_equal(count_samples(&samples, &queue), 1);
    block[1130] = 1;
    samples_see_write(&samples, &write);
    assert_int_equal(count_samples(&samples, &queue), 0);
    queue_clear(&queue);
}

/* Sent, the patch would make a sector that is partly the later write, if that has landed or not. */
static void a_replay_leaves_out_a_patch_that_a_later_write_contains(void **state)
{
    (void)state;
    uint8_t block[VOLUME_BLOCK] = {0};
    struct queue queue;
    queue_init(&queue, SECTOR);
    struct piece **lane = &queue.lanes[LANE_SECTORS].head;
    queue_add(&queue, &(struct block_write){10, 20, block, .is_patch = true});
    queue_add(&queue, &(struct block_write){VOLUME_BLOCK, VOLUME_BLOCK, block, .hint = NULL});
    queue_add(&queue, &(struct block_write){0, VOLUME_BLOCK, block, .hint = NULL});
    queue_replay(&queue);

    assert_int_equal((*lane)->offset, VOLUME_BLOCK);
    queue_mark_stored(&queue, queue_take(&queue, lane));
    assert_int_equal(queue_flushable(&queue, UINT64_MAX), 0);
    queue_mark_stored(&queue, queue_take(&queue, lane));
    assert_int_equal(queue_flushable(&queue, UINT64_MAX), 3);
    queue_clear(&queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_histories_lose_nothing),
        cmocka_unit_test(a_rewrite_keeps_a_hint_only_if_both_have_one),
        cmocka_unit_test(a_replay_leaves_out_a_patch_that_a_later_write_contains),
        cmocka_unit_test(our_own_writes_never_make_the_lun_look_foreign),
    };
    return cmocka_run_group_tests_name("queue", tests, NULL, NULL);
}
