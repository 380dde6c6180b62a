#include "tests/unit/unit.h"

#include "agent/probe/verdict.h"
#include "common/util.h"

static int start_observing(void **state)
{
    struct observation *observation = g_new0(struct observation, 1);
    observation->duration_us = 60 * US_PER_SECOND;
    observation->files = subjects_new();
    *state = observation;
    return 0;
}

static int stop_observing(void **state)
{
    observation_clear(*state);
    g_free(*state);
    return 0;
}

static void block(struct observation *observation, const char *path, uint64_t writes)
{
    struct write_counts counts = {.writes = writes, .blocked_writes = writes};
    subjects_add(observation->files, g_strdup(path), &counts);
    counters_add(&observation->totals.all, &counts, sizeof counts);
}

static struct probe_verdict verdict_on(const struct observation *observation)
{
    struct probe_verdict verdict;
    verdict_reach(observation, &verdict);
    return verdict;
}

static void globs_cover_the_files_that_block(void **state)
{
    block(*state, "db/a.MYI", 300);
    block(*state, "db/b.MYI", 300);
    block(*state, "mail/alice", 200);
    block(*state, "never", 150);
    block(*state, "rare.log", 50);
    struct probe_verdict verdict = verdict_on(*state);
    assert_string_equal(verdict.options, "absorb=*.MYI:mail/*:never*");

    block(*state, "rare.log", 100);
    verdict = verdict_on(*state);
    assert_int_equal(verdict.helps, ANSWER_YES);
    assert_string_equal(verdict.options, "");
}

static void rare_waits_matter_only_if_they_are_long(void **state)
{
    struct observation *observation = *state;
    block(observation, "a.log", 20);
    observation->totals.all.writes = 100000;
    assert_int_equal(verdict_on(observation).helps, ANSWER_NO);
    observation->totals.all.blocked_ns = 1000 * US_PER_SECOND;
    assert_int_equal(verdict_on(observation).helps, ANSWER_YES);
}

static void no_more_is_saved_than_reached_the_device(void **state)
{
    struct observation *observation = *state;
    observation->totals.data_written_bytes = MIB;
    observation->totals.rewritten_bytes = 1000 * MIB;
    struct probe_verdict verdict = verdict_on(observation);
    assert_int_equal(verdict.helps, ANSWER_MAYBE);
    assert_in_range(verdict.savings[SETUP_MAILBOX].bytes_at_best, MIB / 2, MIB);
    assert_int_equal(verdict.savings[SETUP_DIRECTORY].bytes_at_best, 0);
}

static void a_saving_that_drowns_in_reads_is_no_reason(void **state)
{
    struct observation *observation = *state;
    observation->totals.metadata_written_bytes = MIB;
    assert_int_equal(verdict_on(observation).helps, ANSWER_YES);
    observation->totals.data_read_bytes = 100 * MIB;
    assert_int_equal(verdict_on(observation).helps, ANSWER_NO);
}

#define OBSERVING(test) cmocka_unit_test_setup_teardown(test, start_observing, stop_observing)

int main(void)
{
    const struct CMUnitTest tests[] = {
        OBSERVING(globs_cover_the_files_that_block),
        OBSERVING(rare_waits_matter_only_if_they_are_long),
        OBSERVING(no_more_is_saved_than_reached_the_device),
        OBSERVING(a_saving_that_drowns_in_reads_is_no_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
