#include "tests/unit/unit.h"

#include "agent/files/schedule.h"

#define NEVER UINT64_MAX

static void the_oldest_file_drains_once_it_is_ripe(void **state)
{
    (void)state;
    struct schedule schedule = {0};
    struct schedule_entry older = {0}, younger = {0};
    schedule_add(&schedule, &older, 10);
    schedule_add(&schedule, &younger, 20);
    assert_null(schedule_next(&schedule, 100, 109));
    assert_ptr_equal(schedule_next(&schedule, 100, 110), &older);

    schedule_begin(&schedule, &older);
    assert_null(schedule_next(&schedule, 100, 110));
    assert_ptr_equal(schedule_next(&schedule, 100, 120), &younger);
    assert_int_equal(schedule_oldest_us(&schedule), 10);
    schedule_remove(&schedule, &older);
    assert_int_equal(schedule_oldest_us(&schedule), 20);
    schedule_remove(&schedule, &younger);
    assert_int_equal(schedule_oldest_us(&schedule), 0);
}

static void a_pass_makes_a_file_as_young_as_its_start(void **state)
{
    (void)state;
    struct schedule schedule = {0};
    struct schedule_entry busy = {0}, before = {0}, after = {0};
    schedule_add(&schedule, &busy, 10);
    schedule_add(&schedule, &before, 20);
    schedule_add(&schedule, &after, 40);
    schedule_note_pass(&schedule, &busy, 30);
    schedule_note_pass(&schedule, &busy, 15); /* one that began earlier and ended later */

    struct schedule_entry *expected[] = {&before, &busy, &after};
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
        assert_ptr_equal(schedule_next(&schedule, 0, 50), expected[i]);
        schedule_remove(&schedule, expected[i]);
    }
    schedule_note_pass(&schedule, &busy, 60);
    assert_null(schedule_next(&schedule, 0, 70));
}

static void a_file_has_one_thread_and_stays_due_meanwhile(void **state)
{
    (void)state;
    struct schedule schedule = {0};
    struct schedule_entry file = {0};
    schedule_add(&schedule, &file, 10);
    schedule_make_due(&schedule, &file);
    schedule_make_due(&schedule, &file);
    assert_ptr_equal(schedule_next(&schedule, NEVER, 10), &file);

    /* The drain leaves it clean, and it is written and closed before the thread lets go. */
    schedule_begin(&schedule, &file);
    schedule_remove(&schedule, &file);
    schedule_add(&schedule, &file, 20);
    schedule_make_due(&schedule, &file);
    assert_null(schedule_next(&schedule, 0, 30));
    schedule_end(&schedule, &file);
    assert_ptr_equal(schedule_next(&schedule, NEVER, 30), &file);

    schedule_remove(&schedule, &file);
    assert_null(schedule_next(&schedule, 0, 30));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_oldest_file_drains_once_it_is_ripe),
        cmocka_unit_test(a_pass_makes_a_file_as_young_as_its_start),
        cmocka_unit_test(a_file_has_one_thread_and_stays_due_meanwhile),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
