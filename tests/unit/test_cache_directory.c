#include "tests/unit/unit.h"

#include <ftw.h>
#include <stdio.h>
#include <unistd.h>

#include "agent/mount/cache_directory.h"

static char *make_parent(const char *sysfs, const char *name)
{
    char *path = g_build_filename(sysfs, name, NULL);
    g_autofree char *parent = g_path_get_dirname(path);
    assert_int_equal(g_mkdir_with_parents(parent, 0700), 0);
    return path;
}

static void put_file(const char *sysfs, const char *name, const char *text)
{
    g_autofree char *path = make_parent(sysfs, name);
    assert_true(g_file_set_contents(path, text, -1, NULL));
}

static void put_link(const char *sysfs, const char *name, const char *to)
{
    g_autofree char *path = make_parent(sysfs, name);
    g_autofree char *target = g_build_filename(sysfs, to, NULL);
    assert_int_equal(symlink(target, path), 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
    (void)status, (void)type, (void)where;
    return remove(path);
}

static void every_layer_below_a_mount_is_followed(void **state)
{
    (void)state;
    static const char *const files[][2] = {
        {"dev/block/7:0/loop/backing_file", "/lun\n"},
        {"dev/block/7:0/loop0p1/partition", "1\n"},
        {"dev/block/7:1/loop/backing_file", "/bass/whole/image\n"},
        {"dev/block/7:2/loop/backing_file", "/dev/loop0\n"},
        {"dev/block/7:3/loop/backing_file", "/bass/overlay/image\n"},
        {"dev/block/7:4/loop/backing_file", "/var/lun\n"},
        {"dev/block/7:5/loop/backing_file", "/local/circle/image\n"},
        {"dev/block/8:0/sda1/partition", "1\n"},
    };
    static const char *const links[][2] = {
        {"class/block/loop0", "dev/block/7:0"},
        {"dev/block/259:0", "dev/block/7:0/loop0p1"},
        {"dev/block/8:1", "dev/block/8:0/sda1"},
        {"dev/block/253:0/slaves/sda1", "dev/block/8:1"},
        {"dev/block/253:0/slaves/loop0p1", "dev/block/259:0"},
        {"dev/block/253:1/slaves/sda1", "dev/block/8:1"},
    };
    g_autofree char *sysfs = g_dir_make_tmp("bass-sysfs-XXXXXX", NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        put_file(sysfs, files[i][0], files[i][1]);
    for (size_t i = 0; i < G_N_ELEMENTS(links); i++)
        put_link(sysfs, links[i][0], links[i][1]);

    g_autoptr(GPtrArray) table =
        mountinfo_parse("1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
                        "2 1 0:40 / /bass/overlay rw - fuse.bass /data rw\n"
                        "3 1 7:0 / /bass/whole rw - ext4 /dev/loop0 rw\n"
                        "4 1 259:0 / /bass/partition rw - xfs /dev/loop0p1 rw\n"
                        "5 1 253:0 / /bass/lvm rw - xfs /dev/mapper/a rw\n"
                        "6 1 0:41 / /bass/btrfs rw - btrfs /dev/loop0 rw\n"
                        "7 1 7:1 / /bass/image rw - ext4 /dev/loop1 rw\n"
                        "8 1 7:2 / /bass/stacked rw - ext4 /dev/loop2 rw\n"
                        "9 1 7:3 / /bass/overlaid-image rw - ext4 /dev/loop3 rw\n"
                        "10 1 7:4 / /local/image rw - ext4 /dev/loop4 rw\n"
                        "11 1 7:5 / /local/circle rw - ext4 /dev/loop5 rw\n"
                        "12 1 253:1 / /local/lvm rw - xfs /dev/mapper/b rw\n"
                        "13 1 0:42 / /local/memory rw - tmpfs tmpfs rw\n");
    assert_int_equal(table->len, 13);
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        if (mount_depends_on_bass(table, mount, sysfs) != path_is_within(mount->path, "/bass")) {
            print_error("%s is mistaken\n", mount->path);
            assert_true(false);
        }
    }
    assert_int_equal(nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layer_below_a_mount_is_followed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
