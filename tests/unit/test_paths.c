/* How health chooses among paths, on a clock that the tests move. */
#include "tests/unit/unit.h"

#include "agent/volume/health.h"

#define SECOND US_PER_SECOND
#define TICK_US (SECOND / 4)
#define COUNT 3

/* Each check is answered at once, with what the test has put in `found`. */
struct subject {
    struct health health;
    struct health_load load;
    struct path_finding found[COUNT];
    bool is_silent; /* the connection */
    uint64_t now;
    unsigned connects;
};

static const struct path_finding ready = {.state = PATH_READY, .reservation = RESERVATION_SHOWN};
static const struct path_finding unreserved = {.state = PATH_READY,
                                               .reservation = RESERVATION_MISSING};
static const struct path_finding down = {.state = PATH_DOWN};

static void check_paths(struct subject *subject)
{
    uint64_t deadline_us = UINT64_MAX;
    for (int path; (path = health_next_path_check(&subject->health, subject->now, &deadline_us)) !=
                   NO_PATH;) {
        struct path_finding finding = subject->found[path];
        finding.path = (unsigned)path;
        health_note_finding(&subject->health, &finding, subject->now);
    }
}

/* Every step of a connection succeeds. */
static void follow_health(struct subject *subject)
{
    uint64_t deadline_us = UINT64_MAX;
    for (enum health_action action;
         (action = health_next(&subject->health, &subject->load, subject->now, &deadline_us));) {
        if (action == ACTION_CONNECT) {
            subject->connects++;
            subject->is_silent = false;
            subject->load.heard_us = subject->now;
        }
        if (action >= ACTION_CONNECT && action <= ACTION_FENCE)
            health_note(&subject->health, EVENT_STEP_DONE, NULL, subject->now);
    }
}

static void pass(struct subject *subject, uint64_t duration_us)
{
    for (uint64_t until_us = subject->now + duration_us; subject->now < until_us;) {
        subject->now += TICK_US;
        if (!subject->is_silent)
            subject->load.heard_us = subject->now;
        check_paths(subject);
        follow_health(subject);
    }
}

static void begin(struct subject *subject)
{
    *subject = (struct subject){
        .health = health_new(60 * SECOND),
        .load = {.oldest_data_command_us = UINT64_MAX,
                 .oldest_mailbox_command_us = UINT64_MAX,
                 .oldest_writer_us = UINT64_MAX},
        .found = {ready, ready, ready},
        .now = 1000 * SECOND,
    };
    health_set_paths(&subject->health, COUNT, 0, subject->now);
}

static void lose_connection(struct subject *subject)
{
    health_note(&subject->health, EVENT_CONNECTION_LOST, "a reason", subject->now);
}

static int in_use(const struct subject *subject)
{
    return health_trusts_lun(&subject->health) ? (int)subject->health.paths.current : NO_PATH;
}

static void a_path_that_is_known_to_be_dead_is_not_tried(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    subject.found[1] = down;
    pass(&subject, 2 * SECOND);
    lose_connection(&subject);
    follow_health(&subject);
    assert_int_equal(in_use(&subject), 2);
    pass(&subject, 600 * SECOND);
    assert_int_equal(subject.connects, 1);
}

static void silence_counts_only_on_the_path_in_use_alone(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    pass(&subject, 2 * SECOND);
    subject.is_silent = true; /* a slow store */
    pass(&subject, 10 * SECOND);
    subject.found[0] = subject.found[1] = subject.found[2] = down; /* a stopped target */
    pass(&subject, 10 * SECOND);
    subject.is_silent = false; /* a target that takes no more sessions */
    subject.found[2] = ready;
    pass(&subject, 10 * SECOND);
    assert_int_equal(subject.connects, 0);

    subject.found[0] = ready;
    pass(&subject, 2 * SECOND);
    subject.is_silent = true;
    subject.found[0] = down;
    pass(&subject, 2 * SECOND);
    assert_int_equal(in_use(&subject), 2);
}

static void an_optimised_path_that_flaps_is_avoided_for_ever_longer(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    struct path_finding optimized = ready;
    optimized.preference = PREFERENCE_OPTIMIZED;
    subject.found[0] = optimized;
    subject.found[1].preference = subject.found[2].preference = PREFERENCE_NOT_OPTIMIZED;
    pass(&subject, 2 * SECOND);
    for (int flap = 0; flap < 100; flap++) {
        subject.found[0] = down;
        if (in_use(&subject) == 0)
            lose_connection(&subject);
        pass(&subject, 2 * SECOND);
        subject.found[0] = optimized;
        pass(&subject, 8 * SECOND);
    }
    assert_int_equal(subject.connects, 3);
    pass(&subject, 320 * SECOND);
    assert_int_equal(in_use(&subject), 0);
}

static void a_move_waits_for_commands_but_not_for_a_late_one(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    subject.found[0].preference = subject.found[1].preference = PREFERENCE_NOT_OPTIMIZED;
    subject.found[2].preference = PREFERENCE_OPTIMIZED;
    subject.load.commands = subject.load.unheld_commands = 1;
    subject.load.oldest_mailbox_command_us = subject.now;
    pass(&subject, SECOND);
    assert_int_equal(in_use(&subject), NO_PATH);
    pass(&subject, HEALTH_LATE_US);
    assert_int_equal(in_use(&subject), 0);

    subject.load.commands = subject.load.unheld_commands = 0;
    subject.load.oldest_mailbox_command_us = UINT64_MAX;
    pass(&subject, TICK_US);
    assert_int_equal(in_use(&subject), 2);
}

static void a_transition_is_waited_out_for_a_while_and_standby_not_at_all(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    subject.found[0].state = PATH_TRANSITIONING;
    pass(&subject, 4 * SECOND);
    assert_int_equal(subject.connects, 0);
    pass(&subject, 2 * SECOND);
    assert_int_equal(in_use(&subject), 1);
    subject.found[1].state = PATH_STANDBY;
    pass(&subject, SECOND);
    assert_int_equal(in_use(&subject), 2);
}

static void without_the_reservation_only_a_path_that_has_shown_it_is_used(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    pass(&subject, 2 * SECOND);
    subject.found[1] = unreserved; /* while the connection shows that it stands */
    pass(&subject, 2 * SECOND);

    /* The target restarts. */
    subject.found[0] = subject.found[2] = down;
    lose_connection(&subject);
    check_paths(&subject);
    pass(&subject, 10 * SECOND);
    assert_int_equal(subject.connects, 0);
    assert_false(health_is_failing_over(&subject.health));
    subject.found[2] = unreserved;
    pass(&subject, TICK_US);
    assert_int_equal(in_use(&subject), 2);
}

static void a_path_that_lacks_the_reservation_gives_way_to_one_that_shows_it(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    pass(&subject, 2 * SECOND);
    subject.found[0] = subject.found[1] = unreserved;
    lose_connection(&subject);
    pass(&subject, TICK_US);
    assert_int_equal(in_use(&subject), 2);
}

static void a_path_that_lacks_the_reservation_does_not_win_by_answering_first(void **state)
{
    (void)state;
    struct subject subject;
    begin(&subject);
    pass(&subject, 2 * SECOND);
    subject.found[0] = subject.found[1] = subject.found[2] = down;
    lose_connection(&subject);
    pass(&subject, 2 * SECOND);

    /* The first path's next check takes a second. */
    subject.now += TICK_US;
    assert_int_equal(health_next_path_check(&subject.health, subject.now, &(uint64_t){UINT64_MAX}),
                     0);
    subject.found[1] = unreserved;
    pass(&subject, SECOND);
    assert_int_equal(subject.connects, 0);
    subject.found[0] = ready;
    health_note_finding(&subject.health, &ready, subject.now);
    pass(&subject, TICK_US);
    assert_int_equal(in_use(&subject), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_path_that_is_known_to_be_dead_is_not_tried),
        cmocka_unit_test(silence_counts_only_on_the_path_in_use_alone),
        cmocka_unit_test(an_optimised_path_that_flaps_is_avoided_for_ever_longer),
        cmocka_unit_test(a_move_waits_for_commands_but_not_for_a_late_one),
        cmocka_unit_test(a_transition_is_waited_out_for_a_while_and_standby_not_at_all),
        cmocka_unit_test(without_the_reservation_only_a_path_that_has_shown_it_is_used),
        cmocka_unit_test(a_path_that_lacks_the_reservation_gives_way_to_one_that_shows_it),
        cmocka_unit_test(a_path_that_lacks_the_reservation_does_not_win_by_answering_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
