/* The health machine and the pacer, on a clock that the tests move. */
#include "tests/unit/unit.h"

#include "agent/volume/health.h"
#include "agent/volume/pacer.h"

#define SECOND US_PER_SECOND
#define START_US (100 * SECOND)
#define TIMEOUT_US (60 * SECOND)

struct subject {
    struct health health;
    struct health_load load;
    uint64_t now, deadline_us;
};

static struct subject subject_new(void)
{
    return (struct subject){
        .health = health_new(TIMEOUT_US),
        .load = {.oldest_data_command_us = UINT64_MAX,
                 .oldest_mailbox_command_us = UINT64_MAX,
                 .oldest_writer_us = UINT64_MAX},
        .now = START_US,
    };
}

static void note(struct subject *subject, enum health_event event)
{
    health_note(&subject->health, event, "a reason", subject->now);
}

static enum health_action next(struct subject *subject)
{
    subject->deadline_us = UINT64_MAX;
    return health_next(&subject->health, &subject->load, subject->now, &subject->deadline_us);
}

static void pass_step(struct subject *subject, enum health_action step)
{
    assert_int_equal(next(subject), step);
    assert_int_equal(next(subject), ACTION_NONE);
    assert_false(health_trusts_lun(&subject->health));
    note(subject, EVENT_STEP_DONE);
}

static void reconnect(struct subject *subject)
{
    pass_step(subject, ACTION_CONNECT);
    pass_step(subject, ACTION_VERIFY);
    pass_step(subject, ACTION_RESERVE);
    pass_step(subject, ACTION_FENCE);
    assert_false(health_allows_writes(&subject->health, subject->now));
    assert_int_equal(next(subject), ACTION_REPLAY_AFTER_RECONNECT);
    assert_true(health_allows_writes(&subject->health, subject->now));
}

static void a_reconnect_waits_for_old_commands_and_takes_every_step(void **state)
{
    (void)state;
    struct subject subject = subject_new();
    subject.load.commands = 1;
    note(&subject, EVENT_CONNECTION_LOST);
    assert_false(health_trusts_flush(&subject.health));
    assert_int_equal(health_verdict(&subject.health), VERDICT_RECONNECTING);
    assert_int_equal(next(&subject), ACTION_DISCONNECT);
    assert_int_equal(next(&subject), ACTION_NONE);
    subject.load.commands = 0;
    reconnect(&subject);
    assert_int_equal(health_verdict(&subject.health), VERDICT_WELL);
}

static void a_failed_step_starts_over_after_a_pause(void **state)
{
    (void)state;
    struct subject subject = subject_new();
    note(&subject, EVENT_CONNECTION_LOST);
    next(&subject);
    pass_step(&subject, ACTION_CONNECT);
    assert_int_equal(next(&subject), ACTION_VERIFY);
    note(&subject, EVENT_STEP_FAILED);
    assert_int_equal(next(&subject), ACTION_DISCONNECT);
    assert_int_equal(next(&subject), ACTION_NONE);
    assert_in_range(subject.deadline_us, subject.now + 1, subject.now + SECOND);
    subject.now = subject.deadline_us;
    reconnect(&subject);
}

static void an_ousted_volume_never_connects_again(void **state)
{
    (void)state;
    struct subject subject = subject_new();
    note(&subject, EVENT_OUSTED);
    assert_int_equal(next(&subject), ACTION_DISCONNECT);
    for (enum health_event event = EVENT_STEP_DONE; event <= EVENT_MAILBOX_LOST; event++) {
        if (event != EVENT_OUSTED)
            note(&subject, event);
        subject.now += SECOND;
        assert_int_equal(next(&subject), ACTION_NONE);
        assert_true(health_fails_reads(&subject.health) && health_fails_writes(&subject.health));
    }
}

static void a_change_during_its_check_gets_a_check_of_its_own(void **state)
{
    (void)state;
    struct subject subject = subject_new();
    subject.load.commands = subject.load.unheld_commands = 1;
    note(&subject, EVENT_TARGET_CHANGED);
    assert_int_equal(next(&subject), ACTION_NONE);
    subject.load.unheld_commands = 0;
    pass_step(&subject, ACTION_RECHECK);
    note(&subject, EVENT_TARGET_CHANGED);
    pass_step(&subject, ACTION_REVERIFY);
    pass_step(&subject, ACTION_RECHECK);
    pass_step(&subject, ACTION_REVERIFY);
    assert_true(health_trusts_flush(&subject.health));
}

static enum health_action fail_a_write(struct subject *subject, enum health_event finding)
{
    subject->load.write_commands = 1;
    note(subject, EVENT_WRITE_FAILED);
    assert_int_equal(next(subject), ACTION_NONE);
    assert_true(health_trusts_lun(&subject->health) && !health_trusts_flush(&subject->health));
    subject->load.write_commands = 0;
    assert_int_equal(next(subject), ACTION_REPLAY_AFTER_FAILURE);
    note(subject, finding);
    return next(subject);
}

static void waiters_see_only_the_third_failure_in_a_row(void **state)
{
    (void)state;
    struct subject subject = subject_new();
    for (int i = 0; i < 5; i++)
        assert_int_equal(fail_a_write(&subject, i == 2 ? EVENT_CAUSE_REMOVED : EVENT_CAUSE_REMAINS),
                         ACTION_NONE);
    assert_int_equal(fail_a_write(&subject, EVENT_CAUSE_REMAINS), ACTION_FAIL_WAITERS);
    assert_int_equal(health_verdict(&subject.health), VERDICT_FAILING);
    assert_false(health_allows_writes(&subject.health, subject.now));
    note(&subject, EVENT_FLUSHED);
    assert_int_equal(health_verdict(&subject.health), VERDICT_WELL);
}

static void the_timeout_counts_from_the_last_progress(void **state)
{
    (void)state;
    struct subject subject = subject_new();
    subject.load.has_unflushed = true;
    subject.load.oldest_writer_us = subject.now;
    note(&subject, EVENT_PROGRESS);
    subject.now += TIMEOUT_US - 1;
    note(&subject, EVENT_FLUSHED);
    next(&subject);
    assert_int_equal(subject.deadline_us, subject.now + TIMEOUT_US);
    assert_false(health_fails_writes(&subject.health));

    subject.now = subject.deadline_us;
    next(&subject);
    assert_true(health_fails_writes(&subject.health) && !health_fails_reads(&subject.health));
    assert_int_equal(health_verdict(&subject.health), VERDICT_STUCK);
}

static void a_late_command_is_blamed_and_only_a_data_command_ends_the_connection(void **state)
{
    (void)state;
    struct subject subject = subject_new();
    subject.load.commands = 2;
    subject.load.oldest_mailbox_command_us = subject.now;
    next(&subject);
    assert_int_equal(subject.health.late, LATE_NONE);
    assert_in_range(subject.deadline_us, subject.now + SECOND, subject.now + 7 * SECOND);

    subject.now += 10 * TIMEOUT_US;
    assert_int_equal(next(&subject), ACTION_NONE);
    assert_int_equal(subject.health.late, LATE_MAILBOX);
    assert_int_equal(health_verdict(&subject.health), VERDICT_WELL);

    subject.load.oldest_mailbox_command_us = subject.load.oldest_data_command_us = subject.now;
    subject.now += HEALTH_LATE_US;
    assert_int_equal(next(&subject), ACTION_NONE);
    assert_int_equal(health_verdict(&subject.health), VERDICT_LATE);
    subject.now = subject.deadline_us;
    assert_int_equal(next(&subject), ACTION_DISCONNECT);
}

struct paced {
    struct pacer pacer;
    uint64_t now, stored;
};

/* Each batch has the whole backlog, and takes a round trip and the disk's time for it. */
static void send_batches(struct paced *paced, int count, uint64_t round_trip_us, uint64_t disk_rate)
{
    for (int i = 0; i < count; i++) {
        uint64_t patches = pacer_backlog(paced->pacer.rate) + pacer_message(paced->pacer.rate);
        pacer_observe(&paced->pacer, patches, paced->stored, paced->now);
        paced->now += round_trip_us + patches * SECOND / disk_rate;
        pacer_observe(&paced->pacer, 0, paced->stored += patches, paced->now);
    }
}

static void the_rate_follows_the_disk_both_ways_in_a_few_batches(void **state)
{
    (void)state;
    struct paced paced = {pacer_new(), START_US, 0};
    send_batches(&paced, 6, 300, 1000000);
    assert_in_range(paced.pacer.rate, 500000, 1000000);
    send_batches(&paced, 8, 300, 150);
    assert_in_range(paced.pacer.rate, 100, 200);
    send_batches(&paced, 8, 100 * US_PER_MS, 1000000);
    assert_in_range(paced.pacer.rate, 50000, 1000000);
}

static void a_slow_flush_with_few_patches_says_nothing_of_the_disk_but_idleness_does(void **state)
{
    (void)state;
    struct paced paced = {pacer_new(), START_US, 0};
    send_batches(&paced, 6, 300, 1000000);
    uint64_t rate = paced.pacer.rate;
    pacer_observe(&paced.pacer, 2, paced.stored, paced.now);
    pacer_observe(&paced.pacer, 0, paced.stored += 2, paced.now += SECOND);
    assert_int_equal(paced.pacer.rate, rate);
    pacer_observe(&paced.pacer, 0, paced.stored, paced.now + 60 * SECOND);
    assert_int_equal(paced.pacer.rate, pacer_new().rate);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reconnect_waits_for_old_commands_and_takes_every_step),
        cmocka_unit_test(a_failed_step_starts_over_after_a_pause),
        cmocka_unit_test(an_ousted_volume_never_connects_again),
        cmocka_unit_test(a_change_during_its_check_gets_a_check_of_its_own),
        cmocka_unit_test(waiters_see_only_the_third_failure_in_a_row),
        cmocka_unit_test(the_timeout_counts_from_the_last_progress),
        cmocka_unit_test(a_late_command_is_blamed_and_only_a_data_command_ends_the_connection),
        cmocka_unit_test(the_rate_follows_the_disk_both_ways_in_a_few_batches),
        cmocka_unit_test(a_slow_flush_with_few_patches_says_nothing_of_the_disk_but_idleness_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
