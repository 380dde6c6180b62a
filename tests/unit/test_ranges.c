#include "tests/unit/unit.h"

#include <string.h>

#include "agent/files/ranges.h"

#define PAGE RANGE_PAGE_SIZE
#define SPAN (6 * PAGE)
#define BASE ((uint64_t)1 << 40) /* offsets that do not fit in 32 bits */
#define SEEDS 40
#define STEPS 400

/* The simplest thing that could work: a flag for each byte. */
struct model {
    uint8_t data[SPAN];
    bool held[SPAN];
};

struct span {
    uint64_t start, end;
};

static bool starts_range(const struct model *model, uint64_t at)
{
    return model->held[at] && (at % PAGE == 0 || !model->held[at - 1]);
}

static uint64_t end_of_range(const struct model *model, uint64_t at)
{
    do
        at++;
    while (at % PAGE != 0 && model->held[at]);
    return at;
}

/* Edges are where the mistakes are: page boundaries, and the ends of what is held. */
static uint64_t pick_offset(GRand *random, const struct model *model)
{
    uint64_t at = g_rand_int_range(random, 0, SPAN);
    switch (g_rand_int_range(random, 0, 4)) {
    case 0:
        at -= at % PAGE;
        break;
    case 1:
        while (at + 1 < SPAN && model->held[at] == model->held[at + 1])
            at++;
        break;
    default:
        return at;
    }
    return (at + SPAN + g_rand_int_range(random, -1, 3)) % SPAN;
}

static struct span pick_span(GRand *random, const struct model *model)
{
    uint64_t a = pick_offset(random, model), b = pick_offset(random, model);
    if (g_rand_int_range(random, 0, 4) > 0)
        b = a + g_rand_int_range(random, 0, 200);
    return (struct span){MIN(a, b), MIN(MAX(a, b), SPAN)};
}

static void put(GRand *random, struct range_store *store, struct model *model, struct span span)
{
    for (uint64_t at = span.start; at < span.end; at++) {
        model->data[at] = g_rand_int(random);
        model->held[at] = true;
    }
    ranges_put(store, BASE + span.start, model->data + span.start, span.end - span.start);
}

static void take(struct range_store *store, struct model *model, uint64_t from)
{
    g_autofree struct range *range = ranges_take(store, BASE + from);
    uint64_t start = from;
    while (start < SPAN && !model->held[start])
        start++;
    if (start == SPAN) {
        assert_null(range);
        return;
    }
    while (!starts_range(model, start))
        start--;
    uint64_t length = end_of_range(model, start) - start;
    assert_non_null(range);
    assert_int_equal(range->offset, BASE + start);
    assert_int_equal(range->length, length);
    assert_memory_equal(range->data, model->data + start, length);
    memset(model->held + start, false, length);
}

static void compare(const struct range_store *store, const struct model *model, struct span span)
{
    uint64_t bytes = 0, count = 0;
    for (uint64_t at = 0; at < SPAN; at++) {
        bytes += model->held[at];
        count += starts_range(model, at);
    }
    assert_int_equal(store->bytes, bytes);
    assert_int_equal(store->count, count);

    /* Of the exact size, so that the sanitizer sees a byte too many. */
    size_t length = span.end - span.start;
    g_autofree uint8_t *seen = memset(g_malloc(MAX(length, 1)), '.', length);
    uint8_t expected[SPAN];
    bool covered = true;
    for (size_t i = 0; i < length; i++) {
        expected[i] = model->held[span.start + i] ? model->data[span.start + i] : '.';
        covered &= model->held[span.start + i];
    }
    ranges_apply(store, BASE + span.start, seen, length);
    assert_memory_equal(seen, expected, length);
    assert_int_equal(ranges_cover(store, BASE + span.start, BASE + span.end), covered);
}

static void agrees_with_a_model(void **state)
{
    (void)state;
    for (unsigned seed = 0; seed < SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        g_autofree struct model *model = g_new0(struct model, 1);
        struct range_store store = {0};
        for (unsigned step = 0; step < STEPS; step++) {
            struct span span = pick_span(random, model);
            int choice = g_rand_int_range(random, 0, 10);
            if (choice < 6) {
                put(random, &store, model, span);
            } else if (choice < 9) {
                ranges_erase(&store, BASE + span.start, BASE + span.end);
                memset(model->held + span.start, false, span.end - span.start);
            } else {
                take(&store, model, span.start);
            }
            compare(&store, model, pick_span(random, model));
        }
        compare(&store, model, (struct span){0, SPAN});
        ranges_erase(&store, 0, UINT64_MAX);
        assert_null(store.tree);
    }
}

static void appends_become_one_range_for_each_page(void **state)
{
    (void)state;
    struct range_store store = {0};
    for (uint64_t at = 0; at < 2 * PAGE + 2; at += 2)
        ranges_put(&store, at, "ab", 2);
    assert_int_equal(store.count, 3);
    assert_true(ranges_cover(&store, 0, 2 * PAGE + 2));
    assert_false(ranges_cover(&store, 0, 2 * PAGE + 3));
    ranges_erase(&store, 0, UINT64_MAX);
}

static void the_largest_offset_works(void **state)
{
    (void)state;
    struct range_store store = {0};
    ranges_put(&store, INT64_MAX - 3, "end", 3);
    char seen[] = "....";
    ranges_apply(&store, INT64_MAX - 4, seen, 4);
    assert_string_equal(seen, ".end");
    g_free(ranges_take(&store, 0));
    assert_null(ranges_take(&store, 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_a_model),
        cmocka_unit_test(appends_become_one_range_for_each_page),
        cmocka_unit_test(the_largest_offset_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
