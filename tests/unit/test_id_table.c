#include <glib.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "fuse/overlay/id_table.h"
#include "tests/unit/unit.h"

#define OBJECTS 5000

static int objects[OBJECTS];

static void the_first_id_is_that_of_the_root(void **state)
{
    (void)state;
    struct id_table *table = id_table_new();
    assert_null(id_table_get(table, 1));
    assert_int_equal(id_table_add(table, objects), 1);
    assert_ptr_equal(id_table_get(table, 1), objects);
    id_table_free(table);
}

static void an_id_that_was_never_given_out_finds_nothing(void **state)
{
    (void)state;
    struct id_table *table = id_table_new();
    id_table_add(table, &objects[0]);
    id_table_add(table, &objects[1]);
    const uint64_t ids[] = {0, 3, 4, UINT32_MAX, 1ULL << 32, 1ULL << 32 | 1, UINT64_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++)
        assert_null(id_table_get(table, ids[i]));
    id_table_free(table);
}

/* Adds and removes at random. `ids` has the ID of each object, or 0; `seen` every ID so far. */
static void churn(struct id_table *table, uint64_t ids[OBJECTS], GHashTable *seen, GRand *random)
{
    for (int step = 0; step < 10 * OBJECTS; step++) {
        int chosen = g_rand_int_range(random, 0, OBJECTS);
        if (ids[chosen]) {
            id_table_remove(table, ids[chosen]);
            ids[chosen] = 0;
        } else {
            ids[chosen] = id_table_add(table, &objects[chosen]);
            assert_true(g_hash_table_insert(seen, (void *)ids[chosen], &objects[chosen]));
        }
    }
    GHashTableIter each;
    g_hash_table_iter_init(&each, seen);
    for (void *id, *object; g_hash_table_iter_next(&each, &id, &object);) {
        bool is_live = ids[(int *)object - objects] == (uintptr_t)id;
        assert_ptr_equal(id_table_get(table, (uintptr_t)id), is_live ? object : NULL);
    }
    assert_in_range(id_table_slots(table), 1, OBJECTS);
}

static void slots_are_used_again_but_ids_are_not_even_after_a_hand_over(void **state)
{
    (void)state;
    static uint64_t ids[OBJECTS];
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct id_table *old = id_table_new(), *new = id_table_new();
    churn(old, ids, seen, random);
    for (uint32_t slot = 0; slot < id_table_slots(old); slot++) {
        uint64_t id = id_table_slot_id(old, slot);
        id_table_restore_slot(new, id, id_table_get(old, id));
    }
    id_table_free(old);
    churn(new, ids, seen, random);
    id_table_free(new);
}

static void a_slot_is_retired_before_its_ids_repeat(void **state)
{
    (void)state;
    struct id_table *table = id_table_new();
    uint64_t last = (uint64_t)(UINT32_MAX - 1) << 32 | 1;
    id_table_restore_slot(table, last, NULL);
    assert_int_equal(id_table_add(table, objects), last);
    id_table_remove(table, last);
    assert_int_equal(id_table_add(table, objects), 2);
    id_table_free(table);
}

static void a_walk_meets_each_object_once_and_may_remove_it(void **state)
{
    (void)state;
    struct id_table *table = id_table_new();
    uint64_t ids[100];
    for (int i = 0; i < 100; i++)
        ids[i] = id_table_add(table, &objects[i]);
    for (int i = 0; i < 100; i += 2)
        id_table_remove(table, ids[i]);

    uint32_t cursor = 0;
    for (int i = 1; i < 100; i += 2) {
        assert_ptr_equal(id_table_next(table, &cursor), &objects[i]);
        id_table_remove(table, ids[i]);
    }
    assert_null(id_table_next(table, &cursor));
    id_table_free(table);
}

struct reader {
    struct id_table *table;
    uint64_t live_id, removed_id;
    _Atomic bool has_started, stop;
    unsigned wrong_answers;
};

static void *read_until_stopped(void *argument)
{
    struct reader *reader = argument;
    while (!reader->stop) {
        reader->wrong_answers += id_table_get(reader->table, reader->live_id) != &objects[0];
        reader->wrong_answers += id_table_get(reader->table, reader->removed_id) != NULL;
        reader->has_started = true;
    }
    return NULL;
}

static void a_reader_needs_no_lock_while_the_table_grows(void **state)
{
    (void)state;
    struct reader reader = {.table = id_table_new()};
    reader.live_id = id_table_add(reader.table, &objects[0]);
    reader.removed_id = id_table_add(reader.table, &objects[1]);
    id_table_remove(reader.table, reader.removed_id);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, read_until_stopped, &reader), 0);
    while (!reader.has_started)
        sched_yield();
    for (int i = 0; i < 200000; i++) {
        uint64_t id = id_table_add(reader.table, &objects[2]);
        if (i < 100000)
            id_table_remove(reader.table, id);
    }
    reader.stop = true;
    pthread_join(thread, NULL);
    assert_int_equal(reader.wrong_answers, 0);
    id_table_free(reader.table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_id_is_that_of_the_root),
        cmocka_unit_test(an_id_that_was_never_given_out_finds_nothing),
        cmocka_unit_test(slots_are_used_again_but_ids_are_not_even_after_a_hand_over),
        cmocka_unit_test(a_slot_is_retired_before_its_ids_repeat),
        cmocka_unit_test(a_walk_meets_each_object_once_and_may_remove_it),
        cmocka_unit_test(a_reader_needs_no_lock_while_the_table_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
