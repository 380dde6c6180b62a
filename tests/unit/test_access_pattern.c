#include "tests/unit/unit.h"

#include "preload/access_pattern.h"

static int writes_until_asking(struct access_pattern *pattern)
{
    int writes = 1;
    while (!pattern_note_write(pattern, 100))
        writes++;
    return writes;
}

static void each_refusal_doubles_the_wait_up_to_a_limit(void **state)
{
    (void)state;
    struct access_pattern pattern = {0};
    for (int expected = 16; expected <= 65536; expected *= 2) {
        assert_int_equal(writes_until_asking(&pattern), expected);
        pattern_start_over(&pattern);
    }
    assert_int_equal(writes_until_asking(&pattern), 65536);
}

static void a_grant_that_paid_ends_the_waiting(void **state)
{
    (void)state;
    struct access_pattern pattern = {0};
    for (int i = 0; i < 8; i++)
        pattern_start_over(&pattern);
    assert_int_equal(writes_until_asking(&pattern), 4096);
    pattern_note_grant(&pattern);
    for (int i = 0; i < 64; i++)
        pattern_note_saving(&pattern);
    pattern_start_over(&pattern);
    assert_int_equal(writes_until_asking(&pattern), 16);
}

static void reads_and_long_writes_count_against_a_ring_but_not_for_ever(void **state)
{
    (void)state;
    struct access_pattern pattern = {0};
    pattern_note_read(&pattern, 100);
    assert_false(pattern_note_write(&pattern, 4 * 16384));
    assert_int_equal(writes_until_asking(&pattern), 16 + 1 + 5);
    for (int i = 0; i < 100000; i++)
        pattern_note_read(&pattern, (size_t)-1);
    assert_int_equal(writes_until_asking(&pattern), 16 + 1024);
}

static void reads_after_writes_ask_ever_less_often(void **state)
{
    (void)state;
    struct access_pattern pattern = {0};
    assert_false(pattern_note_read(&pattern, 100));
    int asked = 0;
    for (int i = 0; i < 1024; i++) {
        assert_false(pattern_note_write(&pattern, 100));
        asked += pattern_note_read(&pattern, 100);
    }
    assert_int_equal(asked, 11);
}

static void old_savings_excuse_only_a_few_costs(void **state)
{
    (void)state;
    struct access_pattern pattern = {0};
    for (int i = 0; i < 100000; i++)
        pattern_note_saving(&pattern);
    int costs = 1;
    while (!pattern_note_cost(&pattern))
        costs++;
    assert_int_equal(costs, 64 + 16 + 1);
}

static int calls_skipped(struct access_pattern *pattern)
{
    int calls = 0;
    while (pattern_skips_call(pattern))
        calls++;
    return calls;
}

static void foreign_files_and_mere_readers_are_looked_at_only_now_and_then(void **state)
{
    (void)state;
    struct access_pattern foreign = {0}, reader = {0};
    pattern_note_foreign(&foreign);
    assert_int_equal(calls_skipped(&foreign), 4096);
    for (int i = 0; i < 1024; i++) {
        assert_int_equal(calls_skipped(&reader), 0);
        pattern_note_read(&reader, 100);
    }
    assert_int_equal(calls_skipped(&reader), 64);
    pattern_note_write(&reader, 100);
    assert_true(pattern_note_read(&reader, 100));
    assert_int_equal(calls_skipped(&reader), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_refusal_doubles_the_wait_up_to_a_limit),
        cmocka_unit_test(a_grant_that_paid_ends_the_waiting),
        cmocka_unit_test(reads_and_long_writes_count_against_a_ring_but_not_for_ever),
        cmocka_unit_test(reads_after_writes_ask_ever_less_often),
        cmocka_unit_test(old_savings_excuse_only_a_few_costs),
        cmocka_unit_test(foreign_files_and_mere_readers_are_looked_at_only_now_and_then),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
