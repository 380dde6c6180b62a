/* Which portal a mount may start by, and what a port's ALUA report says. */
#include "tests/unit/unit.h"

#include <errno.h>
#include <string.h>

#include "agent/transport/iscsi/first_path.h"

#define OURS 1
#define DEAD_KEY 77

enum {
    WAIT = -1,
    AGAIN = -2,
    NONE = -3
};

static struct sighting sighting_of(char letter)
{
    struct sighting seen = {.access.state = PATH_READY, .name_hash = OURS, .knows_holder = true};
    switch (letter) {
    case '?':
        return (struct sighting){0};
    case '-':
        return (struct sighting){.access.state = PATH_DOWN, .code = -ENOTCONN};
    case '!':
        return (struct sighting){.access.state = PATH_DOWN, .code = -EACCES};
    case 'x':
        seen.name_hash = OURS + 1;
        break;
    case 'n':
        seen.access.preference = PREFERENCE_NOT_OPTIMIZED;
        break;
    case 'k':
        seen.holder = DEAD_KEY;
        break;
    case 's':
    case 't':
        seen.access.state = letter == 's' ? PATH_STANDBY : PATH_TRANSITIONING;
        break;
    default:
        break;
    }
    return seen;
}

/*
 * A letter for each portal, the source's first. Seen: ready, not optimised, standby, transitioning,
 * with the key of a dead mount, x for another LUN, - dead, ! refusing, ? no answer yet. Remembered
 * as: ours, foreign, or . for neither; NULL for no record.
 */
static const struct scene {
    const char *seen, *remembered;
    bool is_hurried;
    int choice;
    const char *witnesses;
} scenes[] = {
    {"r??", NULL, false, 0, "..."},    {"nrr", NULL, false, 0, "..."},
    {"?rr", NULL, true, WAIT, NULL},   {"-r?", NULL, true, WAIT, NULL},
    {"-nr", NULL, false, 2, ".w."},    {"-rx", NULL, false, NONE, NULL},
    {"!rr", NULL, false, NONE, NULL},  {"sxr", NULL, false, 2, "w.."},
    {"t--", NULL, false, AGAIN, NULL}, {"?r?", "ooo", false, WAIT, NULL},
    {"?r?", "ooo", true, 1, "..."},    {"?rr", "o.f", true, WAIT, NULL},
    {"-rr", "o.f", true, NONE, NULL},  {"-rk", "o..", false, 2, "..."},
    {"rr-", "foo", false, 1, "..."},   {"r--", "foo", false, NONE, NULL},
    {"xr-", "ooo", false, 1, "..."},   {"x--", "ooo", false, NONE, NULL},
    {"xxx", "ooo", false, 0, "..."},   {"-x-", "ooo", false, NONE, NULL},
    {"rk-", "ooo", false, 1, "..."},   {"k??", "ooo", false, 0, "..."},
};

static struct first_path choose_in(const struct scene *scene)
{
    struct first_path_evidence evidence = {
        .count = (unsigned)strlen(scene->seen),
        .record = {.exists = scene->remembered != NULL, .name_hash = OURS},
        .dead_keys = {strchr(scene->seen, 'k') ? DEAD_KEY : 0},
        .is_hurried = scene->is_hurried,
    };
    for (unsigned path = 0; path < evidence.count; path++) {
        evidence.sightings[path] = sighting_of(scene->seen[path]);
        if (scene->remembered && scene->remembered[path] != '.')
            evidence.record.marks[path] = scene->remembered[path] == 'o' ? MARK_OURS : MARK_FOREIGN;
    }
    return first_path_choose(&evidence);
}

static void a_mount_starts_by_the_source_or_by_a_portal_that_may_stand_in(void **state)
{
    (void)state;
    static const int codes[] = {[FIRST_PATH_UNDECIDED] = WAIT,
                                [FIRST_PATH_IN_TRANSITION] = AGAIN,
                                [FIRST_PATH_NONE] = NONE};
    for (const struct scene *scene = scenes; scene < scenes + G_N_ELEMENTS(scenes); scene++) {
        struct first_path first = choose_in(scene);
        int choice = first.verdict == FIRST_PATH_CHOSEN ? (int)first.path : codes[first.verdict];
        bool is_right = choice == scene->choice;
        for (size_t path = 0; scene->witnesses && scene->witnesses[path]; path++)
            is_right &= first.witnesses[path] == (scene->witnesses[path] == 'w');
        if (!is_right)
            print_error("%s, remembered as %s, gave %d\n", scene->seen,
                        scene->remembered ?: "nothing", choice);
        assert_true(is_right);
    }
}

static void a_port_is_found_in_its_group_however_the_report_is_cut(void **state)
{
    (void)state;
    static const uint8_t report[] = {
        0,    0,    0, 32,                                     //
        0x82, 0x8f, 0, 1,  0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 1, 2, // standby and preferred; two ports
        0x01, 0x8f, 1, 2,  0, 0, 0, 0,                         // not optimised; no ports
        0x0f, 0x8f, 0, 3,  0, 0, 0, 0,                         // transitioning
        0x00, 0x8f, 0, 4,  0, 0, 0, 0,                         // past the length
    };
    struct port_access access;
    assert_true(alua_find_group(report, sizeof report, 1, &access));
    assert_int_equal(access.state, PATH_STANDBY);
    assert_true(alua_find_group(report, sizeof report, 0x102, &access));
    assert_true(access.state == PATH_READY && access.preference == PREFERENCE_NOT_OPTIMIZED);
    assert_true(alua_find_group(report, sizeof report, 3, &access));
    assert_int_equal(access.state, PATH_TRANSITIONING);
    assert_false(alua_find_group(report, sizeof report, 4, &access));

    for (size_t size = 1; size < 36; size++) {
        g_autofree uint8_t *cut = g_memdup2(report, size);
        assert_false(alua_find_group(cut, size, 3, &access));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mount_starts_by_the_source_or_by_a_portal_that_may_stand_in),
        cmocka_unit_test(a_port_is_found_in_its_group_however_the_report_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
