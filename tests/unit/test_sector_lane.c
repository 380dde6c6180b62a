#include "tests/unit/unit.h"

#include <string.h>

#include "agent/config/keys.h"
#include "agent/volume/sector_lane.h"

#define PATCH_LENGTH 10

/* A lane over a LUN that writes any bytes, whose commands end only when a test says so. */
static struct {
    struct options options;
    struct stats stats;
    struct transport transport;
    struct health health;
    struct dispatch dispatch;
    struct queue queue;
    struct cache cache;
    struct reads reads;
    struct discards discards;
    struct sector_lane lane;
    GQueue started, ended;
    char disk[VOLUME_BLOCK];
} rig;

static void start(struct transport *transport, struct command *command)
{
    (void)transport;
    g_queue_push_tail(&rig.started, command);
}

static struct transport_news service(struct transport *transport, const struct pollfd *watched)
{
    (void)transport, (void)watched;
    return (struct transport_news){0};
}

static struct command *next_ended(struct transport *transport)
{
    (void)transport;
    return g_queue_pop_head(&rig.ended);
}

static int set_up(void **state)
{
    (void)state;
    static const struct transport_operations operations = {
        .start = start, .service = service, .next_ended = next_ended};
    memset(&rig, 0, sizeof rig);
    memset(rig.disk, '.', sizeof rig.disk);
    options_init(&rig.options);
    rig.transport.operations = &operations;
    rig.transport.capabilities = (struct capabilities){
        .size = VOLUME_BLOCK, .write_unit = 512, .max_write = MIB, .writes_any_bytes = true};
    rig.health = health_new(TIMEOUT_INFINITE);
    rig.dispatch = (struct dispatch){.transport = &rig.transport, .health = &rig.health};
    queue_init(&rig.queue, 1);
    rig.cache = (struct cache){.options = &rig.options, .stats = &rig.stats};
    cache_init(&rig.cache, NULL);
    rig.lane = (struct sector_lane){.dispatch = &rig.dispatch,
                                    .queue = &rig.queue,
                                    .cache = &rig.cache,
                                    .reads = &rig.reads,
                                    .discards = &rig.discards,
                                    .stats = &rig.stats};
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    cache_clear(&rig.cache);
    queue_clear(&rig.queue);
    return 0;
}

static void patch(uint64_t offset, char letter)
{
    uint8_t data[PATCH_LENGTH];
    memset(data, letter, sizeof data);
    queue_add(
        &rig.queue,
        &(struct block_write){
            .offset = offset, .length = sizeof data, .data = data, .is_patch = true, .owner = 1});
}

static void carry_out(struct command *command)
{
    assert_null(command->vectors);
    if (command->kind == COMMAND_READ)
        memcpy(command->data, rig.disk + command->offset, command->length);
    else
        memcpy(rig.disk + command->offset, command->data, command->length);
    command->result = RESULT_DONE;
    g_queue_push_tail(&rig.ended, command);
    dispatch_service(&rig.dispatch, NULL, 0);
}

/* Reads go first, which is the worst for a write that lies between joined patches. */
static unsigned carry_out_all(void)
{
    unsigned count = 0;
    for (sector_lane_send(&rig.lane, 0); rig.started.head; sector_lane_send(&rig.lane, 0)) {
        const struct command *newest = g_queue_peek_tail(&rig.started);
        carry_out(
            (newest->kind == COMMAND_READ ? g_queue_pop_tail : g_queue_pop_head)(&rig.started));
        count++;
    }
    return count;
}

static void assert_disk_begins(const char *content)
{
    assert_null(rig.queue.first_unstored);
    assert_memory_equal(rig.disk, content, strlen(content));
}

static void near_patches_cost_a_read_and_a_write(void **state)
{
    (void)state;
    for (uint64_t offset = 0; offset <= 60; offset += 20)
        patch(offset, 'a');
    assert_int_equal(carry_out_all(), 2);
    assert_disk_begins("aaaaaaaaaa..........aaaaaaaaaa..........aaaaaaaaaa..........aaaaaaaaaa.");
}

static void patches_that_a_read_would_not_pay_for_go_side_by_side(void **state)
{
    (void)state;
    patch(0, 'a');
    patch(20, 'b');
    sector_lane_send(&rig.lane, 0);
    assert_int_equal(rig.started.length, 2);
    assert_int_equal(carry_out_all(), 2);
    assert_disk_begins("aaaaaaaaaa..........bbbbbbbbbb.");
}

/*
 *   in flight   a a a          Y
 *   waiting     b b b    which may be joined once the a's have ended, but not around Y
 */
static void patches_are_not_joined_around_a_newer_one_that_went_first(void **state)
{
    (void)state;
    for (uint64_t offset = 0; offset <= 40; offset += 20) {
        patch(offset, 'a');
        sector_lane_send(&rig.lane, 0);
    }
    for (uint64_t offset = 0; offset <= 40; offset += 20)
        patch(offset, 'b');
    patch(10, 'Y');
    sector_lane_send(&rig.lane, 0);
    assert_int_equal(rig.started.length, 4);
    for (int i = 0; i < 3; i++)
        carry_out(g_queue_pop_head(&rig.started));
    carry_out_all();
    assert_disk_begins("bbbbbbbbbbYYYYYYYYYYbbbbbbbbbb..........bbbbbbbbbb.");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(near_patches_cost_a_read_and_a_write),
        TEST(patches_that_a_read_would_not_pay_for_go_side_by_side),
        TEST(patches_are_not_joined_around_a_newer_one_that_went_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
