#include "tests/unit/unit.h"

#include <glib.h>
#include <stdbool.h>
#include <string.h>

#include "agent/files/btree.h"
#include "agent/files/ranges.h"

#define KEYS 60000 /* enough for five levels */
#define BASE ((uint64_t)1 << 40)

/* The value of the key BASE + n points to the n-th flag, which says whether it is in the tree. */
struct model {
    struct btree *tree;
    bool present[KEYS];
    unsigned count;
};

static void insert(struct model *model, unsigned n)
{
    if (model->present[n])
        return;
    btree_insert(&model->tree, BASE + n, &model->present[n]);
    model->present[n] = true;
    model->count++;
}

static void take_from(struct model *model, unsigned n)
{
    bool *expected = memchr(model->present + n, true, KEYS - n);
    assert_ptr_equal(btree_above(model->tree, BASE + n - 1, UINT64_MAX), expected);
    assert_ptr_equal(btree_take_above(&model->tree, BASE + n - 1), expected);
    if (expected) {
        *expected = false;
        model->count--;
    }
}

static void compare(const struct model *model)
{
    const bool *expected = NULL;
    for (unsigned n = KEYS; n-- > 0;) {
        assert_ptr_equal(btree_above(model->tree, BASE + n, UINT64_MAX), expected);
        assert_ptr_equal(btree_above(model->tree, BASE + n - 1, BASE + n),
                         model->present[n] ? &model->present[n] : NULL);
        expected = model->present[n] ? &model->present[n] : expected;
    }
    assert_ptr_equal(btree_above(model->tree, 0, UINT64_MAX), expected);
}

static void empty(struct model *model)
{
    while (model->count > 0)
        take_from(model, 0);
    assert_null(model->tree);
    assert_null(btree_take_above(&model->tree, 0));
}

static void agrees_with_a_model(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autofree struct model *model = g_new0(struct model, 1);
    static const int percent_inserts[] = {100, 80, 50, 10, 95, 30, 0, 60};
    for (size_t phase = 0; phase < G_N_ELEMENTS(percent_inserts); phase++) {
        for (unsigned step = 0; step < KEYS; step++) {
            unsigned n = g_rand_int_range(random, 0, KEYS);
            if (g_rand_int_range(random, 0, 100) < percent_inserts[phase])
                insert(model, n);
            else
                take_from(model, n);
        }
        compare(model);
    }
    empty(model);
}

static void takes_keys_in_either_order(void **state)
{
    (void)state;
    g_autofree struct model *model = g_new0(struct model, 1);
    for (int ascending = 0; ascending < 2; ascending++) {
        for (unsigned n = 0; n < KEYS; n++)
            insert(model, ascending ? n : KEYS - 1 - n);
        compare(model);
        for (unsigned n = KEYS; n-- > KEYS / 2;)
            take_from(model, n);
        compare(model);
        empty(model);
    }
}

/* Rule 10: the budget counts ranges, so what is left of a large tree must not keep its memory. */
static void thinning_gives_memory_back(void **state)
{
    (void)state;
    g_autofree struct model *model = g_new0(struct model, 1);
    for (unsigned stride = 2; stride <= 256; stride += stride / 2) {
        for (unsigned n = 0; n < KEYS; n++)
            insert(model, n);
        for (unsigned i = 0; i < KEYS; i++) {
            unsigned n = stride % 2 ? i : KEYS - 1 - i;
            if (n % stride != 0)
                take_from(model, n);
        }
        assert_true(btree_memory(model->tree) <= model->count * RANGE_OVERHEAD / 2);
        empty(model);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_a_model),
        cmocka_unit_test(takes_keys_in_either_order),
        cmocka_unit_test(thinning_gives_memory_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
