#include "tests/unit/unit.h"

#include "agent/probe/cache_trial.h"
#include "agent/probe/model.h"
#include "common/block_class.h"

#define BLOCK ((uint64_t)PROBE_PAGE_SIZE)
#define GIB (1024 * MIB)

static const struct transfer data_read = {.length = BLOCK};
static const struct transfer data_write = {.length = BLOCK, .is_write = true};

static void add_at(struct cache_trial *trial, struct transfer transfer, uint64_t offset)
{
    transfer.device_offset = offset;
    cache_trial_add(trial, &transfer);
}

/* Backwards, so that it is no stream. */
static void sweep(struct cache_trial *trial, struct transfer each, uint64_t start, uint64_t bytes)
{
    for (uint64_t left = bytes; left > 0; left -= each.length)
        add_at(trial, each, start + left - each.length);
}

static struct cache_result asked_result(struct cache_trial *trial)
{
    struct cache_results results;
    cache_trial_finish(trial, &results);
    for (unsigned i = 0; i < results.count; i++)
        if (results.sizes[i].is_asked)
            return results.sizes[i];
    abort();
}

static void the_asked_size_joins_the_usual_ones_in_order(void **state)
{
    (void)state;
    static const struct {
        uint64_t bytes;
        unsigned position, count;
    } cases[] = {{MIB, 0, 7}, {GIB, 2, 6}, {3 * GIB, 3, 7}, {64 * GIB, 5, 6}, {500 * GIB, 6, 7}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct cache_results results;
        cache_trial_finish(cache_trial_start(cases[i].bytes), &results);
        assert_int_equal(results.count, cases[i].count);
        assert_int_equal(results.sizes[cases[i].position].size_bytes, cases[i].bytes);
        for (unsigned size = 0; size < results.count; size++) {
            assert_int_equal(results.sizes[size].is_asked, size == cases[i].position);
            assert_int_equal(results.sizes[size].hits, 0);
        }
    }
}

static void a_loop_hits_only_if_it_fits(void **state)
{
    (void)state;
    for (uint64_t excess = 0; excess <= BLOCK; excess += BLOCK) {
        struct cache_trial *trial = cache_trial_start(MIB);
        for (int pass = 0; pass < 3; pass++)
            sweep(trial, data_read, 0, MIB + excess);
        assert_int_equal(asked_result(trial).hit_bytes, excess ? 0 : 2 * MIB);
    }
}

static void a_block_in_use_outlasts_newer_ones(void **state)
{
    (void)state;
    struct cache_trial *trial = cache_trial_start(MIB);
    for (uint64_t round = 1; round <= 10; round++) {
        add_at(trial, data_read, 0);
        sweep(trial, data_read, round * MIB, MIB / 2);
    }
    assert_int_equal(asked_result(trial).hits, 9);
}

static void writes_fill_it_and_a_read_needs_all_its_blocks(void **state)
{
    (void)state;
    struct cache_trial *trial = cache_trial_start(MIB);
    sweep(trial, data_write, 0, 4 * BLOCK);
    sweep(trial, data_write, 0, 4 * BLOCK);
    add_at(trial, (struct transfer){.length = 3 * BLOCK}, 0);
    add_at(trial, (struct transfer){.length = 1024}, 4 * BLOCK - 512);
    struct cache_result result = asked_result(trial);
    assert_int_equal(result.hits, 1);
    assert_int_equal(result.hit_bytes, 3 * BLOCK);
}

static void lower_classes_do_not_push_out_higher_ones(void **state)
{
    (void)state;
    static const struct transfer by_rank[] = {
        {.length = BLOCK, .block_class = CLASS_METADATA},
        {.length = BLOCK, .small_pages = 1},
        {.length = BLOCK},
        {.length = BLOCK, .block_class = CLASS_IDLE},
        {.length = BLOCK, .block_class = CLASS_JOURNAL, .is_write = true},
    };
    for (size_t kept = 0; kept < 3; kept++) {
        for (size_t flood = 0; flood < G_N_ELEMENTS(by_rank); flood++) {
            struct cache_trial *trial = cache_trial_start(MIB);
            sweep(trial, by_rank[kept], 0, MIB / 4);
            sweep(trial, by_rank[flood], GIB, 2 * MIB);
            sweep(trial, by_rank[kept], 0, MIB / 4);
            assert_int_equal(asked_result(trial).hit_bytes, flood > kept ? MIB / 4 : 0);
        }
    }
}

static void metadata_that_is_never_used_again_leaves_at_last(void **state)
{
    (void)state;
    struct cache_trial *trial = cache_trial_start(MIB);
    sweep(trial, (struct transfer){.length = BLOCK, .block_class = CLASS_METADATA}, GIB, MIB / 2);
    for (int pass = 0; pass < METADATA_RETENTION; pass++)
        sweep(trial, data_write, 0, MIB);
    sweep(trial, data_read, 0, MIB);
    assert_int_equal(asked_result(trial).hit_bytes, MIB);
}

static void only_the_start_of_a_stream_is_kept(void **state)
{
    (void)state;
    struct cache_trial *trial = cache_trial_start(GIB);
    for (int pass = 0; pass < 2; pass++) {
        for (uint64_t offset = 0; offset < 3 * READ_STREAM_BYTES; offset += MIB) {
            add_at(trial, (struct transfer){.length = MIB}, offset);
            add_at(trial, (struct transfer){.length = MIB}, GIB + offset);
        }
    }
    assert_int_equal(asked_result(trial).hit_bytes, 2 * READ_STREAM_BYTES);
}

/* Random reads hit a full cache by its share of the data. Writes fill it, and count for nothing. */
static void a_sample_gives_the_hit_rate_of_far_more_blocks(void **state)
{
    (void)state;
    const uint64_t data_bytes = 8 * GIB, reads = 200000;
    const struct transfer page_read = {.length = 4 * BLOCK};
    struct cache_trial *trial = cache_trial_start(0);
    sweep(trial, (struct transfer){.length = MIB, .is_write = true}, 0, data_bytes);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (uint64_t i = 0; i < reads; i++)
        add_at(trial, page_read,
               (uint64_t)g_rand_int_range(random, 0, data_bytes / page_read.length) *
                   page_read.length);

    struct cache_results results;
    cache_trial_finish(trial, &results);
    assert_int_equal(results.reads, reads);
    for (unsigned i = 0; i < results.count; i++) {
        double expected = MIN(1, share(results.sizes[i].size_bytes, data_bytes));
        assert_float_equal(share(results.sizes[i].hits, reads), expected, 0.02);
        assert_float_equal(share(results.sizes[i].hit_bytes, results.read_bytes), expected, 0.02);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_asked_size_joins_the_usual_ones_in_order),
        cmocka_unit_test(a_loop_hits_only_if_it_fits),
        cmocka_unit_test(a_block_in_use_outlasts_newer_ones),
        cmocka_unit_test(writes_fill_it_and_a_read_needs_all_its_blocks),
        cmocka_unit_test(lower_classes_do_not_push_out_higher_ones),
        cmocka_unit_test(metadata_that_is_never_used_again_leaves_at_last),
        cmocka_unit_test(only_the_start_of_a_stream_is_kept),
        cmocka_unit_test(a_sample_gives_the_hit_rate_of_far_more_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
