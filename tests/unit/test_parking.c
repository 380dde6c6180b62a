#include "tests/unit/unit.h"

#include "fuse/overlay/parking.h"
#include "fuse/overlay/workers.h"

static struct stats stats;

static int set_up(void **state)
{
    return parking_new(&stats, (struct parking **)state);
}

static int tear_down(void **state)
{
    parking_free(*state);
    return 0;
}

static bool is_set(void *flag)
{
    return *(bool *)flag;
}

/* A request's length serves as its name. */
static void park(struct parking *parking, size_t name, enum request_class kind, void *flag)
{
    parking_add(parking, &(struct parked_request){
                             .kind = kind,
                             .condition = {flag ? is_set : NULL, flag},
                             .kept.length = name,
                         });
}

/* As a worker does it: 0 if the parking sleeps, or has nothing that can go on. */
static size_t next(struct parking *parking)
{
    struct parked_request request;
    return parking_is_awake(parking) && parking_take(parking, &request) ? request.kept.length : 0;
}

static void a_freeze_holds_up_changes_but_not_syncs(void **state)
{
    struct parking *parking = *state;
    parking_set_frozen(parking, true);
    assert_false(parking_enter(parking, REQUEST_CHANGE));
    assert_true(parking_enter(parking, REQUEST_SYNC));
    park(parking, 1, REQUEST_WRITEBACK, NULL);
    park(parking, 2, REQUEST_CHANGE, NULL);
    park(parking, 3, REQUEST_LARGE_WRITE, NULL);
    assert_int_equal(next(parking), 0);
    assert_false(parking_is_awake(parking));
    assert_int_equal(stats.parked_requests, 3);

    parking_set_frozen(parking, false);
    for (size_t name = 1; name <= 3; name++)
        assert_int_equal(next(parking), name);
    assert_int_equal(stats.parked_requests, 0);
}

static void no_class_takes_the_threads_of_another(void **state)
{
    struct parking *parking = *state;
    unsigned threads = 0;
    for (enum request_class kind = 0; kind < PARKED_CLASSES; kind++) {
        assert_true(parking_enter(parking, kind));
        for (threads++; threads < WORKERS_MAX_THREADS && parking_enter(parking, kind);)
            threads++;
    }
    assert_true(threads <= WORKERS_MAX_THREADS * 2 / 3);

    park(parking, 1, REQUEST_SYNC, NULL);
    parking_leave(parking, REQUEST_CHANGE);
    assert_int_equal(next(parking), 0);
    parking_leave(parking, REQUEST_SYNC);
    assert_int_equal(next(parking), 1);
}

static void a_request_waits_for_its_own_condition_only(void **state)
{
    struct parking *parking = *state;
    bool has_room = false;
    park(parking, 1, REQUEST_CHANGE, &has_room);
    park(parking, 2, REQUEST_CHANGE, NULL);
    assert_int_equal(next(parking), 2);
    assert_int_equal(next(parking), 0);
    has_room = true;
    parking_wake(parking);
    assert_int_equal(next(parking), 1);
}

static void a_request_that_is_parked_again_keeps_its_place(void **state)
{
    struct parking *parking = *state;
    for (size_t name = 1; name <= 3; name++)
        park(parking, name, REQUEST_CHANGE, NULL);
    struct parked_request first, second;
    assert_true(parking_take(parking, &first) && parking_take(parking, &second));
    parking_add(parking, &first);
    parking_add(parking, &second);
    for (size_t name = 1; name <= 3; name++)
        assert_int_equal(next(parking), name);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_freeze_holds_up_changes_but_not_syncs),
        TEST(no_class_takes_the_threads_of_another),
        TEST(a_request_waits_for_its_own_condition_only),
        TEST(a_request_that_is_parked_again_keeps_its_place),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
