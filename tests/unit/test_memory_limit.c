#include "tests/unit/unit.h"

#include <glib/gstdio.h>

#include "agent/mount/memory_limit.h"
#include "agent/mount/table.h"

#define LIMITED "100663296"
#define UNLIMITED "9223372036854771712"

/* With a hierarchy whose cgroup `root` is mounted, and in which the child "job" has the limit. */
static bool finds_limit(const char *membership, const char *root, const char *limit)
{
    g_autofree char *top = g_dir_make_tmp("bass-cgroup-XXXXXX", NULL);
    g_autofree char *job = g_build_filename(top, "job", NULL);
    g_autofree char *path = g_build_filename(job, "memory.stat", NULL);
    g_autofree char *text = g_strdup_printf("cache 0\nhierarchical_memory_limit %s\n", limit);
    assert_int_equal(g_mkdir(job, 0700), 0);
    assert_true(g_file_set_contents(path, text, -1, NULL));

    g_autofree char *mountinfo = g_strdup_printf("2 1 0:2 / /missing rw - cgroup cgroup rw,memory\n"
                                                 "3 1 0:3 %s %s ro - cgroup cgroup rw,cpu,memory\n",
                                                 root, top);
    g_autoptr(GPtrArray) table = mountinfo_parse(mountinfo);
    bool found = memory_limit_is_v1(membership, table);
    assert_int_equal(g_remove(path) | g_remove(job) | g_remove(top), 0);
    return found;
}

static void a_limit_is_told_from_none(void **state)
{
    (void)state;
    assert_true(finds_limit("5:pids:/\n4:cpu,memory:/job\n0::/\n", "/", LIMITED));
    assert_false(finds_limit("5:pids:/\n4:cpu,memory:/job\n0::/\n", "/", UNLIMITED));
}

static void a_container_sees_only_its_part_of_the_hierarchy(void **state)
{
    (void)state;
    assert_true(finds_limit("4:memory:/pods/a:b/job\n", "/pods/a:b", LIMITED));
    assert_false(finds_limit("4:memory:/pods/a/job\n", "/pods/b", LIMITED));
}

static void other_hierarchies_do_not_count(void **state)
{
    (void)state;
    assert_false(finds_limit("0::/job\n", "/", LIMITED));
    assert_false(finds_limit("2:name=memory:/job\n1:cpu:/job\n", "/", LIMITED));
    assert_false(finds_limit("memory\n4:memory", "/", LIMITED));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_limit_is_told_from_none),
        cmocka_unit_test(a_container_sees_only_its_part_of_the_hierarchy),
        cmocka_unit_test(other_hierarchies_do_not_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
