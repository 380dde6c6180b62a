#include "tests/unit/unit.h"

#include <sys/sysmacros.h>

#include "agent/mount/table.h"

static const char mountinfo[] =
    "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
    "2 1 8:1 /srv /peer rw shared:1 - ext4 /dev/sda1 rw\n"
    "nonsense\n"
    "3 1 7:0 / /srv/a\\040b\\134 rw shared:2 - fuseblk.bass /dev/loop0 rw\n"
    "4 2 7:0 / /peer/a\\040b\\134 rw shared:2 - fuseblk.bass /dev/loop0 rw\n"
    "6 5 0:9 / /moved rw - tmpfs top rw\n"
    "5 1 7:1 / /moved rw shared:3 master:9 - xfs /dev/loop1 rw,nouuid\n"
    "7 1 7:1 /sub /bound rw shared:3 - xfs /dev/loop1 rw\n"
    "8 1 7:2 / /cut rw -";

static void the_uppermost_mount_is_found_by_its_real_name(void **state)
{
    (void)state;
    g_autoptr(GPtrArray) table = mountinfo_parse(mountinfo);
    assert_int_equal(table->len, 7);
    assert_true(mount_is_overlay(mount_table_at(table, "/srv/a b\\")));
    assert_string_equal(mount_table_at(table, "/moved")->type, "tmpfs");
    assert_null(mount_table_at(table, "/srv"));
    assert_string_equal(mount_table_of(table, makedev(7, 1))->super_options, "rw,nouuid");
}

static void a_bind_mount_is_told_from_a_propagated_copy(void **state)
{
    (void)state;
    g_autoptr(GPtrArray) table = mountinfo_parse(mountinfo);
    assert_null(mount_table_bind_of(table, mount_table_at(table, "/srv/a b\\")));
    assert_string_equal(mount_table_bind_of(table, mount_table_of(table, makedev(7, 1)))->path,
                        "/bound");
}

static void within_respects_whole_names(void **state)
{
    (void)state;
    assert_true(path_is_within("/a/b", "/a") && path_is_within("/a", "/a"));
    assert_true(path_is_within("/a", "/"));
    assert_false(path_is_within("/ab", "/a") || path_is_within("/a", "/a/b"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_uppermost_mount_is_found_by_its_real_name),
        cmocka_unit_test(a_bind_mount_is_told_from_a_propagated_copy),
        cmocka_unit_test(within_respects_whole_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
