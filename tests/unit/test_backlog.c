#include "tests/unit/unit.h"

#include <pthread.h>

#include "agent/files/backlog.h"

/* In place of the volume, whose client is therefore not linked. */
struct volume_client {
    uint64_t patch_rate;
};

uint64_t volume_patch_rate(const struct volume_client *client)
{
    return client->patch_rate;
}

struct fixture {
    struct volume_client volume;
    struct stats stats;
    struct sync_priority *priority;
    struct backlog *backlog;
    struct backlog_entry file;
    _Atomic unsigned pins, announcements;
    _Atomic bool write_has_ended;
};

static void pin(void *owner)
{
    ((struct fixture *)owner)->pins++;
}

static void unpin(void *owner)
{
    ((struct fixture *)owner)->pins--;
}

static void announce(void *context)
{
    ((struct fixture *)context)->announcements++;
}

static int set_up(void **state)
{
    struct fixture *fixture = *state = g_new0(struct fixture, 1);
    fixture->volume.patch_rate = 200;
    fixture->file.owner = fixture;
    fixture->priority = sync_priority_new();
    fixture->backlog = backlog_new(&(struct backlog_config){
        .volume = &fixture->volume,
        .stats = &fixture->stats,
        .sync_priority = fixture->priority,
        .memory_bytes = 2 * MIB,
        .max_age_us = 5 * US_PER_SECOND,
        .max_files = 10,
        .pin = pin,
        .unpin = unpin,
        .has_room = announce,
        .context = fixture,
    });
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *fixture = *state;
    backlog_free(fixture->backlog);
    sync_priority_free(fixture->priority);
    unsigned pins = fixture->pins;
    g_free(fixture);
    return pins == 0 ? 0 : -1;
}

static void hold_patches(struct fixture *fixture, uint64_t count)
{
    backlog_update(fixture->backlog, &fixture->file, (struct load){12 * count, count, count, 0});
}

static void make_clean(struct fixture *fixture)
{
    hold_patches(fixture, 0);
    backlog_note_clean(fixture->backlog, &fixture->file);
    backlog_unpin(fixture->backlog, &fixture->file);
}

static void a_paced_file_drains_at_once_and_its_writer_is_told(void **state)
{
    struct fixture *fixture = *state;
    hold_patches(fixture, 500);
    assert_false(backlog_reserve(fixture->backlog, &fixture->file, 12, true));
    assert_true(fixture->file.scheduled.due);

    struct backlog_entry *entry;
    assert_int_equal(backlog_wait_for_work(fixture->backlog, &entry), WORK_DRAIN);
    assert_int_equal(backlog_begin_portion(fixture->backlog, entry, DRAIN_BACKGROUND), 25);
    assert_int_equal(fixture->announcements, 0);
    hold_patches(fixture, 475);
    assert_int_equal(fixture->announcements, 1);
    assert_true(backlog_has_room(fixture->backlog, entry));
    backlog_end_portion(fixture->backlog);
    backlog_end_work(fixture->backlog, entry);
    make_clean(fixture);
}

static void memory_that_was_only_reserved_is_announced_too(void **state)
{
    struct fixture *fixture = *state;
    unsigned writes = 0;
    while (writes < 100 &&
           backlog_reserve(fixture->backlog, &fixture->file, BUDGET_MAX_WRITE, false))
        writes++;
    assert_int_equal(writes, 7);
    while (writes-- > 0)
        backlog_release(fixture->backlog, BUDGET_MAX_WRITE);
    assert_int_equal(fixture->announcements, 1);
}

static void *end_write_once_paused(void *argument)
{
    struct fixture *fixture = argument;
    while (backlog_has_room(fixture->backlog, &fixture->file))
        g_usleep(1000);
    g_usleep(20000); /* for a pause that does not wait, to show it */
    fixture->write_has_ended = true;
    backlog_release(fixture->backlog, 12);
    return NULL;
}

static void a_pause_waits_for_the_writes_that_were_let_through(void **state)
{
    struct fixture *fixture = *state;
    assert_true(backlog_reserve(fixture->backlog, &fixture->file, 12, true));
    pthread_t writer;
    assert_int_equal(pthread_create(&writer, NULL, end_write_once_paused, fixture), 0);
    backlog_set_paused(fixture->backlog, true);
    bool waited = fixture->write_has_ended;
    pthread_join(writer, NULL);
    assert_true(waited);
    assert_false(backlog_reserve(fixture->backlog, &fixture->file, 0, false));
}

/* The sync never ends by itself, so the drain waits as long as it may, and no longer. */
static void a_background_drain_lets_a_sync_go_first(void **state)
{
    struct fixture *fixture = *state;
    hold_patches(fixture, 400);
    sync_priority_begin(fixture->priority);
    uint64_t started_us = now_us();
    backlog_begin_portion(fixture->backlog, &fixture->file, DRAIN_BACKGROUND);
    assert_true(now_us() - started_us >= US_PER_SECOND);
    backlog_end_portion(fixture->backlog);
    sync_priority_end(fixture->priority);
    make_clean(fixture);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_paced_file_drains_at_once_and_its_writer_is_told),
        TEST(memory_that_was_only_reserved_is_announced_too),
        TEST(a_pause_waits_for_the_writes_that_were_let_through),
        TEST(a_background_drain_lets_a_sync_go_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
