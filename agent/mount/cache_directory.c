#include "agent/mount/cache_directory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/volume/channel.h"

/* A backing file's path may be of another mount namespace, and so lead in a circle here. */
#define LAYERS_MOST 64

/* The volume's own mount is attached nowhere, so its file shows as if it were in the root. */
#define VOLUME_BACKING_FILE "/" CHANNEL_LUN_NAME

/* A walk down from a mount, through all that it is stored on. */
struct descent {
    const GPtrArray *table;
    const char *sysfs;
    GPtrArray *devices; /* the sysfs directory of each that has been found */
    bool found_bass;
};

static const struct mount_entry *mount_holding(const GPtrArray *table, const char *path)
{
    const struct mount_entry *deepest = NULL;
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (path_is_within(path, entry->path) &&
            (!deepest || strlen(entry->path) > strlen(deepest->path)))
            deepest = entry;
    }
    return deepest ? mount_table_at(table, deepest->path) : NULL;
}

static void add_device_node(struct descent *descent, const char *node)
{
    g_autofree char *real = realpath(node, NULL);
    g_autofree char *name = g_path_get_basename(real ?: node);
    g_ptr_array_add(descent->devices, g_build_filename(descent->sysfs, "class/block", name, NULL));
}

static void add_mount(struct descent *descent, const struct mount_entry *mount)
{
    if (!mount)
        return;
    if (mount_is_overlay(mount))
        descent->found_bass = true;
    else if (major(mount->device) != 0)
        g_ptr_array_add(descent->devices,
                        g_strdup_printf("%s/dev/block/%u:%u", descent->sysfs, major(mount->device),
                                        minor(mount->device)));
    else if (g_str_has_prefix(mount->source, "/dev/"))
        add_device_node(descent, mount->source); /* btrfs has a device number of its own */
}

static void add_backing_file(struct descent *descent, const char *device)
{
    g_autofree char *attribute = g_build_filename(device, "loop/backing_file", NULL);
    g_autofree char *file = NULL;
    if (!g_file_get_contents(attribute, &file, NULL, NULL))
        return;
    g_strchomp(file);
    if (strcmp(file, VOLUME_BACKING_FILE) == 0 ||
        strcmp(file, VOLUME_BACKING_FILE " (deleted)") == 0)
        descent->found_bass = true;
    else if (g_str_has_prefix(file, "/dev/"))
        add_device_node(descent, file);
    else
        add_mount(descent, mount_holding(descent->table, file));
}

static void add_layers_below(struct descent *descent, const char *device)
{
    g_autofree char *partition = g_build_filename(device, "partition", NULL);
    if (access(partition, F_OK) == 0)
        g_ptr_array_add(descent->devices, g_build_filename(device, "..", NULL));

    g_autofree char *slaves = g_build_filename(device, "slaves", NULL);
    g_autoptr(GDir) listing = g_dir_open(slaves, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));)
        g_ptr_array_add(descent->devices, g_build_filename(slaves, name, NULL));

    add_backing_file(descent, device);
}

bool mount_depends_on_bass(const GPtrArray *table, const struct mount_entry *mount,
                           const char *sysfs)
{
    g_autoptr(GPtrArray) devices = g_ptr_array_new_with_free_func(g_free);
    struct descent descent = {.table = table, .sysfs = sysfs, .devices = devices};
    add_mount(&descent, mount);
    for (unsigned i = 0; i < MIN(devices->len, LAYERS_MOST) && !descent.found_bass; i++)
        add_layers_below(&descent, devices->pdata[i]);
    return descent.found_bass;
}

/* The entries belong to `table`. */
static GPtrArray *find_bass_mounts(const GPtrArray *table)
{
    GPtrArray *found = g_ptr_array_new();
    for (unsigned i = 0; i < table->len; i++) {
        struct mount_entry *entry = table->pdata[i];
        if (mount_depends_on_bass(table, entry, "/sys") &&
            mount_table_at(table, entry->path) == entry)
            g_ptr_array_add(found, entry);
    }
    return found;
}

int cache_directory_resolve(char path[PATH_MAX], const char *mountpoint, struct error *error)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    g_autoptr(GPtrArray) bass_mounts = find_bass_mounts(table);
    g_autofree char *resolved = path_resolve_outside(path, bass_mounts);
    if (*mountpoint && path_is_within(resolved, mountpoint))
        return fail(error, -EINVAL,
                    "the cache directory %s is within the mount point %s: give one outside of it, "
                    "on a local disk",
                    path, mountpoint);
    const struct mount_entry *mount = mount_holding(bass_mounts, resolved);
    if (mount)
        return fail(error, -EINVAL,
                    "the cache directory %s is within %s, which BASS serves: give one outside of "
                    "it, on a local disk",
                    path, mount->path);

    struct stat status;
    if (stat(resolved, &status) < 0)
        return fail_errno(error, "cannot use the cache directory %s", resolved);
    if (!S_ISDIR(status.st_mode))
        return fail(error, -ENOTDIR,
                    "cache=%s is not a directory: give one on a mounted local disk, in which BASS "
                    "makes a file of its own",
                    path);
    g_strlcpy(path, resolved, PATH_MAX);
    return 0;
}
