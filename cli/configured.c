#include "cli/configured.h"

#include <mntent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "agent/config/load.h"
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
static void add_config_files(GPtrArray *paths)
{
    const char *directory = config_directory();
    g_autoptr(GDir) files = g_dir_open(directory, 0, NULL);
    for (const char *name; files && (name = g_dir_read_name(files));) {
        g_autofree char *path = g_build_filename(directory, name, NULL);
        if (*name == '.' || !g_str_has_suffix(name, ".conf") ||
            !g_file_test(path, G_FILE_TEST_EXISTS))
            continue;
        g_autofree char *mountpoint = config_peek_mountpoint(path);
        add_once(paths, mountpoint ?: path);
    }
}

static void add_fstab(GPtrArray *paths)
{
    FILE *table = setmntent(path_from("BASS_FSTAB", "/etc/fstab"), "re");
    if (!table)
        return;
    /* An automount is rightly absent until its first use. */
    for (const struct mntent *line; (line = getmntent(table));)
        if (strcmp(line->mnt_type, "bass") == 0 && !hasmntopt(line, "noauto") &&
            !hasmntopt(line, "x-systemd.automount"))
            add_once(paths, line->mnt_dir);
    endmntent(table);
}

GPtrArray *configured_mountpoints(void)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    add_config_files(paths);
    add_fstab(paths);
    return paths;
}
