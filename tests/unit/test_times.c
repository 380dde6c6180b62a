#include "tests/unit/unit.h"

#include "agent/files/times.h"

#define assert_time(time, seconds, ns) \
    assert_true(times_are_equal(time, (struct timespec){seconds, ns}))

static void each_write_within_a_tick_is_later(void **state)
{
    (void)state;
    struct file_times times = {0};
    const struct timespec now = {100, 999999999};
    times_touch(&times, now);
    assert_time(times.mtime, 100, 999999999);
    times_touch(&times, now);
    times_touch(&times, now);
    assert_time(times.mtime, 101, 1);
    assert_time(times.ctime, 101, 1);
}

static void a_clock_that_was_set_back_is_believed(void **state)
{
    (void)state;
    struct file_times times = {.ctime = {100, 0}};
    times_touch(&times, (struct timespec){50, 7});
    assert_time(times.mtime, 50, 7);
}

static void only_a_ctime_that_no_drain_caused_is_shown(void **state)
{
    (void)state;
    struct file_times times = {0};
    times_touch(&times, (struct timespec){100, 0});
    times_observe(&times, (struct timespec){90, 0}, true);
    assert_time(times.ctime, 100, 0);

    times.drained_ctime = (struct timespec){104, 0};
    times_observe(&times, times.drained_ctime, false);
    assert_time(times.ctime, 100, 0);
    times_observe(&times, (struct timespec){105, 0}, true);
    assert_time(times.ctime, 105, 0);
    times_observe(&times, (struct timespec){60, 0}, false);
    assert_time(times.ctime, 60, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_write_within_a_tick_is_later),
        cmocka_unit_test(a_clock_that_was_set_back_is_believed),
        cmocka_unit_test(only_a_ctime_that_no_drain_caused_is_shown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
