#include "tests/unit/unit.h"

#include "agent/history/history.h"
#include "common/util.h"

#define PAGES 1000
#define SPANS(...) \
    ((struct accessed_spans){G_N_ELEMENTS(((struct accessed_span[]){__VA_ARGS__})), {__VA_ARGS__}})
#define NOTHING ((struct accessed_spans){0})

static int set_up(void **state)
{
    *state = history_new(MIB);
    return 0;
}

static int tear_down(void **state)
{
    history_free(*state);
    return 0;
}

static void needs(struct history *history, uint64_t directory, const char *name, uint64_t pages,
                  struct accessed_spans needed)
{
    struct history_key key = history_key(directory, name, pages, OPENING_COLD_WRITER);
    history_note_accesses(history, &key, &(struct accesses){pages, needed, {0}});
}

static void assert_guess(struct history *history, uint64_t directory, const char *name,
                         uint64_t pages, struct accessed_spans expected)
{
    struct history_key key = history_key(directory, name, pages, OPENING_WARM_WRITER);
    struct accessed_spans guess = history_guess_pages(history, &key, pages);
    assert_int_equal(guess.count, expected.count);
    assert_memory_equal(guess.spans, expected.spans, guess.count * sizeof *guess.spans);
}

static void a_file_gets_the_pages_that_it_needed_last_time(void **state)
{
    needs(*state, 1, "a.wsp", PAGES, SPANS({500, 500}, {0, 0}, {70, 71}, {1, 1}));
    assert_guess(*state, 1, "a.wsp", PAGES, SPANS({0, 1}, {70, 71}, {500, 500}));
    needs(*state, 1, "a.wsp", PAGES, SPANS({0, 1}, {72, 72}, {500, 500}));
    assert_guess(*state, 1, "a.wsp", PAGES, SPANS({0, 1}, {72, 72}, {500, 500}));

    struct history_key reader = history_key(1, "a.wsp", PAGES, OPENING_READER);
    assert_int_equal(history_guess_pages(*state, &reader, PAGES).count, 0);
}

static void the_tail_follows_the_end_of_the_file(void **state)
{
    needs(*state, 1, "inbox", 50, SPANS({0, 0}, {49, 53}));
    assert_guess(*state, 1, "inbox", 54, SPANS({0, 0}, {53, 53}));
}

static void kin_get_only_what_two_of_them_had_in_common(void **state)
{
    needs(*state, 1, "a.wsp", PAGES, SPANS({0, 0}, {10, 10}, {300, 300}));
    assert_guess(*state, 1, "c.wsp", PAGES, NOTHING);
    needs(*state, 1, "b.wsp", PAGES, SPANS({0, 0}, {90, 90}, {300, 300}));
    assert_guess(*state, 1, "c.wsp", 400, SPANS({0, 0}, {300, 300}));
    assert_guess(*state, 2, "c.wsp", PAGES, SPANS({0, 0}, {300, 300}));
    assert_guess(*state, 2, "c.wsp", 400, NOTHING);
    assert_guess(*state, 1, "c.txt", PAGES, NOTHING);
    assert_guess(*state, 1, "c.wsp", 200, NOTHING);
}

static void guesses_that_go_unused_stop(void **state)
{
    needs(*state, 1, "db", PAGES, SPANS({0, 0}, {100, 100}, {200, 200}));
    for (uint32_t page = 300; page < 600; page += 100) {
        needs(*state, 1, "db", PAGES, SPANS({0, 0}, {page, page}, {page + 50, page + 50}));
        assert_guess(*state, 1, "db", PAGES, NOTHING);
    }
}

static void streams_and_scattered_reads_are_left_to_the_kernel(void **state)
{
    struct accessed_spans overflowed = SPANS({0, 0}, {5, 5});
    overflowed.count = MAX_ACCESSED_SPANS + 1;
    const struct accessed_spans cases[] = {
        SPANS({0, 3}),
        SPANS({0, 0}, {100, 131}),
        SPANS({0, 29}, {100, 129}, {200, 229}),
        SPANS({0, 0}, {PAGES, PAGES + 1}),
        overflowed,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        needs(*state, 1, "file", PAGES, SPANS({0, 0}, {100, 100}));
        needs(*state, 1, "file", PAGES, cases[i]);
        assert_guess(*state, 1, "file", PAGES, NOTHING);
    }
}

static void a_guess_that_a_fault_has_mapped_counts_as_used(void **state)
{
    needs(*state, 1, "a.rrd", PAGES, SPANS({0, 0}, {100, 100}, {200, 200}));
    struct history_key key = history_key(1, "a.rrd", PAGES, OPENING_COLD_WRITER);
    history_note_accesses(*state, &key, &(struct accesses){PAGES, SPANS({0, 0}), SPANS({96, 111})});
    assert_guess(*state, 1, "a.rrd", PAGES, SPANS({0, 0}, {100, 100}));
}

static void gains(struct history *history, const char *name, int64_t gain_us)
{
    struct history_key key = history_key(1, name, 0, OPENING_WARM_WRITER);
    history_note_gain(history, &key, gain_us);
}

static int32_t gain_of(struct history *history, const char *name, enum opening opening)
{
    struct history_key key = history_key(1, name, 0, opening);
    return history_gain_us(history, &key);
}

static void a_gain_holds_for_siblings_that_are_opened_alike(void **state)
{
    gains(*state, "m.1", 5000);
    assert_true(gain_of(*state, "m.2", OPENING_WARM_WRITER) > 0);
    assert_int_equal(gain_of(*state, "m.2", OPENING_COLD_WRITER), 0);
    assert_int_equal(gain_of(*state, "m.2", OPENING_READER), 0);
    assert_int_equal(gain_of(*state, "m.log", OPENING_WARM_WRITER), 0);
}

static void a_file_that_differs_from_its_siblings_keeps_its_own(void **state)
{
    gains(*state, "odd", 5000);
    for (int i = 0; i < 100000; i++) {
        g_autofree char *name = g_strdup_printf("usual-%d", i);
        gains(*state, name, -10);
    }
    assert_true(gain_of(*state, "odd", OPENING_WARM_WRITER) > 0);
    assert_true(gain_of(*state, "new", OPENING_WARM_WRITER) < 0);
}

static void a_change_of_habit_outweighs_any_past(void **state)
{
    gains(*state, "file", INT64_MAX / 2);
    for (int i = 0; i < 30; i++)
        gains(*state, "file", -12);
    assert_true(gain_of(*state, "file", OPENING_WARM_WRITER) < 0);
}

static void an_export_fits_another_size_and_damage_is_refused(void **state)
{
    gains(*state, "file", 5000);
    needs(*state, 1, "a.wsp", PAGES, SPANS({0, 0}, {70, 71}));
    g_autoptr(GBytes) whole = history_export(*state);
    size_t length = g_bytes_get_size(whole);
    struct history *other = history_new(64 * KIB);
    for (size_t at = 0; at < length; at++) {
        uint8_t *copy = g_memdup2(g_bytes_get_data(whole, NULL), length);
        copy[at] ^= 1;
        g_autoptr(GBytes) damaged = g_bytes_new_take(copy, length);
        g_autoptr(GBytes) cut = g_bytes_new_from_bytes(whole, 0, at);
        assert_false(history_import(other, damaged) || history_import(other, cut));
    }
    assert_int_equal(gain_of(other, "file", OPENING_WARM_WRITER), 0);

    assert_true(history_import(other, whole));
    assert_int_equal(gain_of(other, "file", OPENING_WARM_WRITER), 5000);
    assert_guess(other, 1, "a.wsp", PAGES, SPANS({0, 0}, {70, 71}));
    history_free(other);
}

static void it_stays_within_its_memory_and_keeps_the_newest(void **state)
{
    for (int i = 0; i < 100000; i++)
        needs(*state, i, "a.wsp", PAGES + i, SPANS({0, 0}, {70, 71}));
    g_autoptr(GBytes) all = history_export(*state);
    assert_in_range(g_bytes_get_size(all), MIB * 9 / 10, MIB + 8);
    assert_guess(*state, 99999, "a.wsp", PAGES, SPANS({0, 0}, {70, 71}));
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_file_gets_the_pages_that_it_needed_last_time),
        TEST(the_tail_follows_the_end_of_the_file),
        TEST(kin_get_only_what_two_of_them_had_in_common),
        TEST(guesses_that_go_unused_stop),
        TEST(streams_and_scattered_reads_are_left_to_the_kernel),
        TEST(a_guess_that_a_fault_has_mapped_counts_as_used),
        TEST(a_gain_holds_for_siblings_that_are_opened_alike),
        TEST(a_file_that_differs_from_its_siblings_keeps_its_own),
        TEST(a_change_of_habit_outweighs_any_past),
        TEST(an_export_fits_another_size_and_damage_is_refused),
        TEST(it_stays_within_its_memory_and_keeps_the_newest),
    };
    return cmocka_run_group_tests_name("history", tests, NULL, NULL);
}
