/* What the cache's parts keep, and in which order they let go of it. */
#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>

#include "agent/volume/cache.h"

static uint8_t block[VOLUME_BLOCK];

static void ignore_eviction(void *context, uint64_t number, const uint8_t *content,
                            enum block_class block_class)
{
    (void)context, (void)number, (void)content, (void)block_class;
}

static struct block_cache memory_for(uint64_t blocks, bool ranks_classes)
{
    struct block_cache cache;
    block_cache_init(&cache, blocks * VOLUME_BLOCK);
    cache.ranks_classes = ranks_classes;
    cache.on_eviction = ignore_eviction;
    return cache;
}

static void add_blocks(struct block_cache *cache, uint64_t first, uint64_t count,
                       enum block_class block_class)
{
    for (uint64_t number = first; number < first + count; number++)
        block_cache_add(cache, number, block, block_class);
}

static void memory_follows_writes_and_stays_in_its_bound(G_GNUC_UNUSED void **state)
{
    struct block_cache cache = memory_for(4, false);
    for (uint64_t number = 0; number < 10; number++) {
        block_cache_add(&cache, number, block, number ? CLASS_METADATA : CLASS_DATA);
        assert_non_null(block_cache_find(&cache, 0));
        assert_true(block_cache_memory(&cache) <= 4 * VOLUME_BLOCK);
    }
    assert_non_null(block_cache_update(&cache, 7, (const uint8_t *)"new", 3));
    assert_memory_equal(block_cache_find(&cache, 6), "\0new", 5);
    assert_null(block_cache_update(&cache, VOLUME_BLOCK, block, 512));

    block_cache_forget(&cache, 8, 8);
    assert_null(block_cache_find(&cache, 8 * VOLUME_BLOCK));
    assert_non_null(block_cache_find(&cache, 9 * VOLUME_BLOCK));
    block_cache_forget(&cache, 1, 100);
    assert_null(block_cache_find(&cache, 9 * VOLUME_BLOCK));
    assert_non_null(block_cache_find(&cache, 0));
    block_cache_clear(&cache);
}

static void memory_lets_go_by_class_and_only_kept_blocks_stay_for_good(G_GNUC_UNUSED void **state)
{
    struct block_cache cache = memory_for(100, true);
    add_blocks(&cache, 0, 20, CLASS_KEPT);
    add_blocks(&cache, 20, 20, CLASS_METADATA);
    add_blocks(&cache, 40, 20, CLASS_SMALL);
    uint64_t next = 60;
    for (; cache.by_use[CLASS_SMALL].length == 20; next++)
        add_blocks(&cache, next, 1, CLASS_DATA);
    assert_true(next > 1000);
    for (; cache.by_use[CLASS_SMALL].length > 0; next++)
        add_blocks(&cache, next, 1, CLASS_DATA);
    assert_int_equal(cache.by_use[CLASS_METADATA].length, 20);
    add_blocks(&cache, next, 100000, CLASS_DATA);
    assert_int_equal(cache.by_use[CLASS_METADATA].length, 0);
    assert_int_equal(cache.by_use[CLASS_KEPT].length, 20);

    /* A flood of metadata leaves the last commit of the journal for the next to refer to. */
    add_blocks(&cache, 1000, 100000, CLASS_METADATA);
    add_blocks(&cache, 100, 3, CLASS_JOURNAL);
    add_blocks(&cache, 200, 2, CLASS_METADATA);
    assert_int_equal(cache.by_use[CLASS_JOURNAL].length, 3);
    block_cache_clear(&cache);
}

static void the_table_keeps_metadata_at_powers_of_two_through_a_scan(G_GNUC_UNUSED void **state)
{
    struct block_table table;
    block_table_init(&table, 4096, 0);
    for (uint64_t group = 0; group < 3000; group++)
        block_table_add(&table, group << 15, CLASS_METADATA);
    for (uint64_t number = 0; number < 4 * 4096; number++)
        block_table_add(&table, (1ULL << 30) + number, CLASS_DATA);
    assert_int_equal(table.blocks[CLASS_METADATA], 3000);
    assert_int_equal(table.blocks[CLASS_DATA], table.slots - 3000);
    block_table_clear(&table);
}

static void the_table_removes_just_the_range_and_spares_busy_slots(G_GNUC_UNUSED void **state)
{
    struct block_table table;
    block_table_init(&table, 7 * BLOCK_TABLE_WAYS, 0);
    for (uint64_t first = 0; first < 20; first++) {
        for (uint64_t last = first; last < 60; last++) {
            for (uint64_t number = 0; number < 70; number++)
                if (block_table_find(&table, number) == NO_SLOT)
                    block_table_add(&table, number, CLASS_DATA);
            block_table_remove(&table, first, last);
            for (uint64_t number = 0; number < 70; number++)
                assert_int_equal(block_table_find(&table, number) == NO_SLOT,
                                 first <= number && number <= last);
        }
    }
    uint32_t busy = block_table_find(&table, 69);
    block_table_set_busy(&table, busy, true);
    block_table_remove(&table, 0, UINT64_MAX / VOLUME_BLOCK);
    assert_int_equal(table.blocks[CLASS_DATA], 0);
    for (uint64_t number = 0; number < 1000; number++)
        assert_int_not_equal(block_table_add(&table, number, CLASS_DATA), busy);
    /* Its tag would be cut short, and it would pass for block 0. */
    assert_int_equal(block_table_add(&table, 7ULL << 32, CLASS_KEPT), NO_SLOT);
    block_table_clear(&table);
}

static void kept_runs_agree_with_a_model(G_GNUC_UNUSED void **state)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    bool model[100] = {0};
    struct kept kept;
    kept_init(&kept);
    for (int round = 0; round < 10000; round++) {
        int first = g_rand_int_range(random, 0, 90), count = g_rand_int_range(random, 1, 10);
        bool adds = g_rand_boolean(random), after[100];
        memcpy(after, model, sizeof model);
        memset(after + first, adds, count);
        int blocks = 0;
        for (int number = 0; number < 100; number++)
            blocks += after[number];
        int result = adds ? kept_add(&kept, first, first + count - 1, 50)
                          : kept_remove(&kept, first, first + count - 1);
        assert_int_equal(result, blocks > 50 ? -EDQUOT : 0);
        if (result == 0)
            memcpy(model, after, sizeof model);
        for (int number = 0; number < 100; number++)
            assert_int_equal(kept_contains(&kept, number), model[number]);
    }
    assert_int_equal(kept_remove(&kept, 0, 100), 0);
    for (uint64_t run = 0; run < MAX_KEPT_RUNS; run++)
        assert_int_equal(kept_add(&kept, 4 * run, 4 * run + 2, UINT64_MAX), 0);
    assert_int_equal(kept_add(&kept, 1 << 30, 1 << 30, UINT64_MAX), -E2BIG);
    assert_int_equal(kept_remove(&kept, 1, 1), -E2BIG);
    kept_clear(&kept);
}

static void fingerprints_cover_20_times_memory_within_their_share(G_GNUC_UNUSED void **state)
{
    struct options options = {.source.kind = SOURCE_ISCSI, .diff = true, .memory_bytes = 8 * MIB};
    struct fingerprints prints;
    fingerprints_init(&prints, options_fingerprint_bytes(&options), 1);
    assert_true(prints.table.mapped_bytes <= options_fingerprint_bytes(&options));
    uint64_t blocks = 20 * options.memory_bytes / VOLUME_BLOCK;
    struct fingerprint print = fingerprints_take(&prints, block);
    for (uint64_t number = 0; number < blocks; number++)
        fingerprints_note(&prints, 12345 + number, &print, false);
    assert_int_equal(prints.table.blocks[CLASS_DATA], blocks);

    assert_int_equal(fingerprint_differences(&print, fingerprints_find(&prints, 12345)), 0);
    fingerprints_forget_bytes(&prints, 12345 * VOLUME_BLOCK + 2 * PART_SIZE - 1, PART_SIZE + 1);
    assert_int_equal(fingerprint_differences(&print, fingerprints_find(&prints, 12345)), 0x6);
    fingerprints_clear(&prints);
}

static void a_disk_is_slow_only_beside_the_target_and_comes_back(G_GNUC_UNUSED void **state)
{
    for (uint64_t target_us = 300; target_us <= 30000; target_us *= 100) {
        struct stats stats = {0};
        struct cache_health health = {.stats = &stats, .directory = "/cache"};
        uint64_t now = US_PER_SECOND;
        for (int i = 0; i < 100; i++, now += 20 * US_PER_MS) {
            cache_health_note_target_read(&health, target_us);
            cache_health_note_transfer(&health, IO_READ, 0, now - 20 * US_PER_MS, now);
        }
        assert_int_equal(cache_health_allows(&health, IO_READ, now), target_us > 300);
        assert_int_equal(stats.features.cache.state == FEATURE_FAILED, target_us == 300);

        now += 20 * US_PER_SECOND;
        assert_true(cache_health_allows(&health, IO_READ, now));
        cache_health_note_transfer(&health, IO_READ, 0, now - 100, now);
        assert_int_not_equal(stats.features.cache.state, FEATURE_FAILED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_follows_writes_and_stays_in_its_bound),
        cmocka_unit_test(memory_lets_go_by_class_and_only_kept_blocks_stay_for_good),
        cmocka_unit_test(the_table_keeps_metadata_at_powers_of_two_through_a_scan),
        cmocka_unit_test(the_table_removes_just_the_range_and_spares_busy_slots),
        cmocka_unit_test(kept_runs_agree_with_a_model),
        cmocka_unit_test(fingerprints_cover_20_times_memory_within_their_share),
        cmocka_unit_test(a_disk_is_slow_only_beside_the_target_and_comes_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
