#include "cli/configured.h"

#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/config/load.h"
#include "agent/config/source.h"
#include "agent/mount/table.h"

static const char *path_from(const char *variable, const char *usual)
{
    const char *path = getenv(variable);
    return path && *path ? path : usual;
}

static void add_once(GPtrArray *paths, const char *path)
{
    g_autofree char *resolved = path_resolve(path);
    if (!g_ptr_array_find_with_equal_func(paths, resolved, g_str_equal, NULL))
        g_ptr_array_add(paths, g_steal_pointer(&resolved));
}

const char *config_directory(void)
{
    return path_from("BASS_CONFIG_DIR", USUAL_CONFIG_DIRECTORY);
}

/* The same files as the pattern in packaging/volumes finds. */
static GPtrArray *list_config_files(void)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    const char *directory = config_directory();
    g_autoptr(GDir) files = g_dir_open(directory, 0, NULL);
    for (const char *name; files && (name = g_dir_read_name(files));) {
        g_autofree char *path = g_build_filename(directory, name, NULL);
        if (*name != '.' && g_str_has_suffix(name, ".conf") &&
            g_file_test(path, G_FILE_TEST_EXISTS))
            g_ptr_array_add(paths, g_steal_pointer(&path));
    }
    return paths;
}

static void add_config_files(GPtrArray *paths)
{
    g_autoptr(GPtrArray) files = list_config_files();
    for (unsigned i = 0; i < files->len; i++) {
        g_autofree char *mountpoint = config_peek_mountpoint(files->pdata[i]);
        add_once(paths, mountpoint ?: files->pdata[i]);
    }
}

typedef FILE Fstab;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fstab, endmntent)

static Fstab *open_fstab(void)
{
    return setmntent(path_from("BASS_FSTAB", "/etc/fstab"), "re");
}

static void add_fstab(GPtrArray *paths, bool every_line)
{
    g_autoptr(Fstab) table = open_fstab();
    /* An automount is rightly absent until its first use. */
    for (const struct mntent *line; table && (line = getmntent(table));)
        if (*line->mnt_dir == '/' &&
            (every_line || (strcmp(line->mnt_type, "bass") == 0 && !hasmntopt(line, "noauto") &&
                            !hasmntopt(line, "x-systemd.automount"))))
            add_once(paths, line->mnt_dir);
}

GPtrArray *configured_mountpoints(bool with_all_of_fstab)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    add_config_files(paths);
    add_fstab(paths, with_all_of_fstab);
    return paths;
}

/* Not by its portal, since a target has many names, nor by its ceph.conf. */
static bool is_same_lun(const struct source *a, const struct source *b)
{
    if (a->kind == SOURCE_RBD)
        return !*a->image.snapshot && strcmp(a->text, b->text) == 0;
    return a->kind == SOURCE_ISCSI && b->kind == SOURCE_ISCSI && a->lun == b->lun &&
           g_ascii_strcasecmp(a->target, b->target) == 0;
}

char *configured_find_lun(const struct source *source)
{
    struct error ignored;
    struct options other;
    g_autoptr(GPtrArray) files = list_config_files();
    for (unsigned i = 0; i < files->len; i++)
        if (options_load(&(struct invocation){.config_path = files->pdata[i]}, &other, &ignored) ==
                0 &&
            is_same_lun(&other.source, source))
            return g_strdup(files->pdata[i]);
    g_autoptr(Fstab) table = open_fstab();
    for (const struct mntent *line; table && (line = getmntent(table));)
        if (source_parse(line->mnt_fsname, &other.source, &ignored) == 0 &&
            is_same_lun(&other.source, source))
            return g_strdup("fstab");
    return NULL;
}
