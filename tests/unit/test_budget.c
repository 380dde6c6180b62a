#include "tests/unit/unit.h"

#include "agent/files/budget.h"
#include "agent/files/ranges.h"
#include "common/ring.h"

/* A target that stores 200 patches a second, and so 1,000 within max-age. */
static struct budget slow_budget(uint64_t patches)
{
    return (struct budget){
        .memory_bytes = 64 * MIB,
        .max_age_us = 5 * US_PER_SECOND,
        .max_files = 100,
        .patch_rate = 200,
        .held = {12 * patches, patches, patches, 0},
        .files = 1,
    };
}

static void the_longest_write_fits_whenever_one_is_admitted(void **state)
{
    (void)state;
    struct budget budget = {.memory_bytes = 2 * MIB, .max_age_us = 1, .max_files = 1};
    while (budget_admit(&budget, &budget.held, true) == ADMIT_NOW) {
        uint64_t used = budget.held.bytes + budget.held.ranges * RANGE_OVERHEAD;
        assert_true(used + budget_cost(BUDGET_MAX_WRITE) <= budget.memory_bytes);
        budget.held.bytes += 100;
        budget.held.ranges++;
    }
    assert_int_equal(budget_admit(&budget, &budget.held, true), ADMIT_AFTER_MEMORY);
    assert_true(budget.held.ranges * (100 + RANGE_OVERHEAD) > 3 * MIB / 2);
}

static void reserved_memory_is_not_given_twice(void **state)
{
    (void)state;
    struct budget budget = slow_budget(0);
    budget.reserved_bytes = budget.memory_bytes - BUDGET_MAX_WRITE;
    assert_int_equal(budget_admit(&budget, NULL, false), ADMIT_AFTER_MEMORY);
}

static void only_a_clean_file_needs_a_place(void **state)
{
    (void)state;
    struct budget budget = slow_budget(1);
    budget.files = budget.max_files;
    assert_int_equal(budget_admit(&budget, NULL, true), ADMIT_AFTER_MEMORY);
    assert_int_equal(budget_admit(&budget, &budget.held, true), ADMIT_NOW);
    assert_true(budget_is_pressed(&budget));
}

static void a_steady_writer_is_paced_before_others_are(void **state)
{
    (void)state;
    struct budget below = slow_budget(499), half = slow_budget(500), full = slow_budget(1000);
    const struct load little = {12, 1, 1, 0};
    assert_int_equal(budget_admit(&below, &below.held, true), ADMIT_NOW);
    assert_int_equal(budget_admit(&half, &half.held, true), ADMIT_AFTER_PACING);
    assert_int_equal(budget_admit(&half, &little, true), ADMIT_NOW);
    assert_int_equal(budget_admit(&half, NULL, true), ADMIT_NOW);
    assert_int_equal(budget_admit(&full, &little, true), ADMIT_AFTER_PACING);
    assert_int_equal(budget_admit(&full, NULL, true), ADMIT_AFTER_PACING);
}

static void appends_fast_targets_and_directories_are_not_paced(void **state)
{
    (void)state;
    struct budget budget = slow_budget(100000);
    assert_int_equal(budget_admit(&budget, &budget.held, false), ADMIT_NOW);
    const uint64_t rates[] = {100000, UINT64_MAX, 0};
    for (size_t i = 0; i < G_N_ELEMENTS(rates); i++) {
        budget.patch_rate = rates[i];
        assert_int_equal(budget_admit(&budget, &budget.held, true), ADMIT_NOW);
        assert_true(budget_portion(&budget, &budget.held, 16) >= 512);
    }
}

/* Otherwise a writer would wait for a drain that is itself waiting for max-age. */
static void whatever_keeps_a_writer_out_starts_a_drain(void **state)
{
    (void)state;
    const uint64_t ages[] = {1, US_PER_SECOND, 600 * US_PER_SECOND, UINT64_MAX};
    const uint64_t rates[] = {0, 1, 200, 100000}, memories[] = {300 * KIB, 2 * MIB, 64 * MIB};
    unsigned refusals = 0;
    for (size_t i = 0; i < (size_t)4 * 4 * 3; i++) {
        for (uint64_t patches = 0; patches < 1000000; patches += patches / 2 + 1) {
            struct budget budget = slow_budget(patches);
            budget.max_age_us = ages[i % 4];
            budget.patch_rate = rates[i / 4 % 4];
            budget.memory_bytes = memories[i / 16];
            bool refused = budget_admit(&budget, &budget.held, true) != ADMIT_NOW;
            assert_true(!refused || (patches > 0 && budget_is_pressed(&budget)));
            refusals += refused;
        }
    }
    assert_true(refusals > 0);
}

static void drains_share_an_eighth_of_a_second(void **state)
{
    (void)state;
    struct budget budget = slow_budget(400);
    const struct load appends = {4000, 40, 0, 0};
    assert_int_equal(budget_portion(&budget, &budget.held, 1), 25);
    assert_int_equal(budget_portion(&budget, &budget.held, 5), 5);
    assert_int_equal(budget_portion(&budget, &budget.held, 100), 1);
    assert_true(budget_portion(&budget, &appends, 5) >= 512);
    assert_true(budget_delays_syncs(&budget, &budget.held));
    assert_false(budget_delays_syncs(&budget, &appends));
    budget.patch_rate = 100000;
    assert_false(budget_delays_syncs(&budget, &budget.held));
}

static void promises_share_an_eighth_of_a_second_and_a_quarter_of_memory(void **state)
{
    (void)state;
    struct budget budget = slow_budget(0);
    assert_int_equal(budget_promise(&budget, 1), 25);
    assert_int_equal(budget_promise(&budget, 50), 1);
    budget.patch_rate = 0;
    assert_true(budget_promise(&budget, 50) >= RING_CAPACITY / RING_ALIGNMENT);
    assert_int_equal(budget_promise(&budget, 64), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_longest_write_fits_whenever_one_is_admitted),
        cmocka_unit_test(reserved_memory_is_not_given_twice),
        cmocka_unit_test(only_a_clean_file_needs_a_place),
        cmocka_unit_test(a_steady_writer_is_paced_before_others_are),
        cmocka_unit_test(appends_fast_targets_and_directories_are_not_paced),
        cmocka_unit_test(whatever_keeps_a_writer_out_starts_a_drain),
        cmocka_unit_test(drains_share_an_eighth_of_a_second),
        cmocka_unit_test(promises_share_an_eighth_of_a_second_and_a_quarter_of_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
