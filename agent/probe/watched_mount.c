#include "agent/probe/watched_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/control/registry.h"
#include "agent/mount/table.h"

/* Cuts `path` back to its mount point. */
static int find_root(char *path, struct statx *status, struct error *error)
{
    for (;;) {
        if (statx(AT_FDCWD, path, 0, STATX_INO, status) < 0)
            return fail_errno(error, "cannot probe %s", path);
        if (status->stx_attributes & STATX_ATTR_MOUNT_ROOT || strcmp(path, "/") == 0)
            return 0;
        char *slash = strrchr(path, '/');
        slash[slash == path] = '\0';
    }
}

/* The overlay at the mount itself, or with overlay=DIR on its directories. 0 if there is none. */
static dev_t overlay_of(const GPtrArray *table, const struct record *record,
                        const struct mount_entry *top)
{
    if (mount_is_overlay(top))
        return top->device;
    for (unsigned i = 0; *record->overlay_directories && i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (entry->parent_id == top->id && mount_is_overlay(entry) && entry->root[1])
            return entry->device;
    }
    return 0;
}

/* A source directory may be hidden by its own overlay, so this asks the table. */
static dev_t device_below(const GPtrArray *table, const char *directory)
{
    const struct mount_entry *best = NULL;
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (!mount_is_overlay(entry) && path_is_within(directory, entry->path) &&
            (!best || strlen(entry->path) >= strlen(best->path)))
            best = entry;
    }
    return best ? best->device : 0;
}

static dev_t loop_device_number(unsigned number)
{
    g_autofree char *path = g_strdup_printf("/sys/block/loop%u/dev", number);
    g_autofree char *text = NULL;
    char *colon = g_file_get_contents(path, &text, NULL, NULL) ? strchr(text, ':') : NULL;
    return colon ? makedev(strtoul(text, NULL, 10), strtoul(colon + 1, NULL, 10)) : 0;
}

static int describe_bass(const GPtrArray *table, const struct record *record,
                         const struct mount_entry *top, struct watched_mount *mount,
                         struct error *error)
{
    bool is_lun = record->loop.sequence != 0;
    *mount = (struct watched_mount){
        .type = strcmp(record->fs_type, "xfs") == 0 ? "xfs" : "ext4",
        .kind = is_lun ? MOUNT_BASS_LUN : MOUNT_BASS_DIRECTORY,
        .device =
            is_lun ? loop_device_number(record->loop.number) : device_below(table, record->source),
        .overlay_device = overlay_of(table, record, top),
    };
    g_strlcpy(mount->path, record->mountpoint, sizeof mount->path);
    if (!mount->device)
        return fail(error, -ENODEV, "cannot find the device below the BASS mount at %s",
                    mount->path);
    if (is_lun)
        return 0;
    /* The overlay shows the inode numbers of its source. */
    struct statx status;
    if (statx(AT_FDCWD, mount->path, AT_STATX_FORCE_SYNC, STATX_INO, &status) < 0)
        return fail_errno(error, "cannot probe %s", mount->path);
    mount->root_inode = status.stx_ino;
    return 0;
}

/* By device, so that a bind mount leads to it too. Returns 1 if there is one, and 0 if not. */
static int find_bass(const GPtrArray *table, dev_t device, struct watched_mount *mount,
                     struct error *error)
{
    g_autoptr(GPtrArray) records = NULL;
    struct error ignored;
    /* Listing would make the directory. */
    if (access(run_directory(), R_OK) < 0 || registry_list(&records, &ignored) < 0)
        return 0;
    for (unsigned i = 0; i < records->len; i++) {
        const struct record *record = records->pdata[i];
        const struct mount_entry *top = mount_table_at(table, record->mountpoint);
        if (!top || (top->device != device && overlay_of(table, record, top) != device))
            continue;
        /* A killed mount's record may name a place that now holds something else. */
        if (mount_is_overlay(top) ||
            (record->loop.sequence && top->device == loop_device_number(record->loop.number)))
            return describe_bass(table, record, top, mount, error) ?: 1;
    }
    return 0;
}

int watched_mount_find(const char *path, struct watched_mount *mount, struct error *error)
{
    *mount = (struct watched_mount){.kind = MOUNT_PLAIN};
    struct statfs file_system;
    if (!realpath(path, mount->path) || statfs(mount->path, &file_system) < 0)
        return fail_errno(error, "cannot probe %s", path);
    struct statx root;
    int result = find_root(mount->path, &root, error);
    if (result < 0)
        return result;
    mount->device = makedev(root.stx_dev_major, root.stx_dev_minor);
    mount->root_inode = root.stx_ino;

    g_autoptr(GPtrArray) table = mount_table_read();
    result = find_bass(table, mount->device, mount, error);
    if (result != 0)
        return MIN(result, 0);
    const struct mount_entry *entry = mount_table_at(table, mount->path);
    if (mount_is_overlay(entry))
        return fail(error, -EREMOTE,
                    "%s is on a BASS mount that %s does not list: run bassctl as root where its "
                    "bassd runs, with the same BASS_RUN_DIR",
                    path, run_directory());
    if (file_system.f_type != EXT4_SUPER_MAGIC && file_system.f_type != XFS_SUPER_MAGIC)
        return fail(error, -EINVAL,
                    "%s is not on ext4 or XFS, the file systems that BASS works with", path);
    mount->type = file_system.f_type == XFS_SUPER_MAGIC ? "xfs" : "ext4";
    if (entry && entry->root[1])
        snprintf(mount->subtree, sizeof mount->subtree, "%s/", entry->root + 1);
    return 0;
}
