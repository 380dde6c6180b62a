#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/control/client.h"
#include "agent/mount/table.h"
#include "agent/probe/watched_mount.h"
#include "cli/arguments.h"
#include "cli/extent_list.h"
#include "cli/file_blocks.h"
#include "cli/format.h"
#include "cli/waiting.h"

/* What the arguments name on one BASS mount. */
struct selection {
    struct watched_mount mount;
    GPtrArray *visible_paths;
    GPtrArray *lower_paths; /* of the same files, from the file system's root */
    bool has_root;
};

static void selection_free(void *pointer)
{
    struct selection *selection = pointer;
    g_ptr_array_unref(selection->visible_paths);
    g_ptr_array_unref(selection->lower_paths);
    g_free(selection);
}

static bool belongs_to(const struct mount_entry *entry, const struct watched_mount *mount)
{
    return entry && (entry->device == mount->device || entry->device == mount->overlay_device);
}

/* The mount through which a canonical path is seen, or NULL. */
static const struct mount_entry *find_entry(const GPtrArray *table, const char *path,
                                            const struct statx *status)
{
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (entry->id == status->stx_mnt_id && path_is_within(path, entry->path))
            return entry;
    }
    return NULL;
}

static int find_selection(GPtrArray *selections, const struct mount_entry *entry, const char *path,
                          struct selection **found, struct error *error)
{
    for (unsigned i = 0; i < selections->len; i++) {
        struct selection *selection = selections->pdata[i];
        if (selection->mount.kind == MOUNT_BASS_LUN && belongs_to(entry, &selection->mount)) {
            *found = selection;
            return 0;
        }
    }
    struct watched_mount mount;
    int result = watched_mount_find(path, &mount, error);
    if (!entry || result == -EINVAL || (result == 0 && mount.kind == MOUNT_PLAIN))
        return fail(error, -EINVAL, "%s is not on a BASS mount", path);
    if (result < 0)
        return result;
    *found = g_new(struct selection, 1);
    **found = (struct selection){
        .mount = mount,
        .visible_paths = g_ptr_array_new_with_free_func(g_free),
        .lower_paths = g_ptr_array_new_with_free_func(g_free),
    };
    g_ptr_array_add(selections, *found);
    return 0;
}

static int select_path(GPtrArray *selections, const GPtrArray *table, const char *argument,
                       struct error *error)
{
    char path[PATH_MAX];
    struct statx status;
    if (!realpath(argument, path) ||
        statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_MNT_ID, &status) < 0)
        return fail_errno(error, "cannot find %s", argument);
    if (!S_ISREG(status.stx_mode) && !S_ISDIR(status.stx_mode))
        return fail(error, -EINVAL, "%s is neither a regular file nor a directory", argument);
    const struct mount_entry *entry = find_entry(table, path, &status);
    struct selection *selection;
    int result = find_selection(selections, entry, path, &selection, error);
    if (result < 0)
        return result;

    /* A bind mount, or a directory of overlay=DIR, shows only a part of the file system. */
    const char *rest = path + strlen(entry->path);
    g_ptr_array_add(selection->lower_paths,
                    g_build_filename(".", entry->root, *rest ? rest : NULL, NULL));
    g_ptr_array_add(selection->visible_paths, g_strdup(path));
    selection->has_root |= !*rest && strcmp(entry->root, "/") == 0;
    return 0;
}

/* Where other file systems hide a part of this one. The table owns the paths. */
static GHashTable *find_covered(const GPtrArray *table, const struct watched_mount *mount)
{
    GHashTable *covered = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (!belongs_to(entry, mount) && belongs_to(mount_table_parent(table, entry), mount))
            g_hash_table_add(covered, entry->path);
    }
    return covered;
}

/* In slices, between which bassd serves other commands. -EDQUOT, with no text, if it is full. */
static int send_extents(const char *mountpoint, enum request request, const GArray *extents,
                        struct error *error)
{
    struct request_extents slice;
    for (struct extent_cursor cursor = {0}; extent_list_next(extents, request, &cursor, &slice);) {
        g_autoptr(json_object) reply = NULL;
        int result = control_call_with_extents(mountpoint, request, &slice, &reply, error);
        if (result < 0)
            return result;
        if (json_object_get_boolean(json_object_object_get(reply, "full")))
            return -EDQUOT;
    }
    return 0;
}

#define FOR_MORE_ROOM "mount with cache=DIR, or with a larger cache-size or memory"

static int keep(const char *mountpoint, const GArray *extents, uint64_t bytes, uint64_t limit_bytes,
                struct error *error)
{
    if (bytes > limit_bytes)
        return fail(error, -EDQUOT,
                    "no room to keep %s on %s, where %s fit: name fewer files, or " FOR_MORE_ROOM,
                    format_bytes(bytes).text, mountpoint, format_bytes(limit_bytes).text);
    int result = send_extents(mountpoint, REQUEST_KEEP, extents, error);
    if (result == -EDQUOT)
        return fail(error, result,
                    "no room to keep all of %s more on %s, where %s fit: drop other files, "
                    "or " FOR_MORE_ROOM,
                    format_bytes(bytes).text, mountpoint, format_bytes(limit_bytes).text);
    return result;
}

static int drop_everything(const char *mountpoint)
{
    struct request_extents all = {1, {{0, UINT64_MAX}}};
    struct error error;
    if (control_call_with_extents(mountpoint, REQUEST_DROP, &all, NULL, &error) < 0)
        return report(&error);
    print_text(mountpoint);
    puts(": dropped everything");
    return EXIT_SUCCESS;
}

/* Returns the exit status. */
static int apply(const struct selection *selection, enum request request, const GPtrArray *table)
{
    const char *mountpoint = selection->mount.path;
    waiting_set_mount(mountpoint);
    g_autoptr(json_object) cache = NULL;
    AUTO_CLOSE int root_fd = -1;
    /* The lower root alone would not make an unmount of the overlay fail as busy. */
    AUTO_CLOSE int visible_fd = open(mountpoint, O_PATH | O_CLOEXEC);
    struct error error;
    if (control_open_cache(mountpoint, &cache, &root_fd, &error) < 0)
        return report(&error);
    if (request == REQUEST_DROP && selection->has_root)
        return drop_everything(mountpoint);

    g_autoptr(GHashTable) covered = find_covered(table, &selection->mount);
    g_autoptr(GArray) extents = extent_list_new();
    struct file_blocks blocks = {
        .only_written = request == REQUEST_KEEP,
        .covered = covered,
        .extents = extents,
    };
    for (unsigned i = 0; i < selection->lower_paths->len; i++)
        file_blocks_add(&blocks, root_fd, selection->lower_paths->pdata[i],
                        selection->visible_paths->pdata[i]);
    close_fd(&root_fd);
    close_fd(&visible_fd);

    uint64_t bytes = extent_list_merge(extents);
    int result = request == REQUEST_KEEP ? keep(mountpoint, extents, bytes,
                                                json_get_number(cache, "keep_limit_bytes"), &error)
                                         : send_extents(mountpoint, request, extents, &error);
    if (result < 0)
        return report(&error);
    print_text(mountpoint);
    printf(": %s %" PRIu64 " file%s, %s\n", request == REQUEST_KEEP ? "kept" : "dropped",
           blocks.files, blocks.files == 1 ? "" : "s", format_bytes(bytes).text);
    return blocks.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int run(int argc, char **argv)
{
    if (!parse_arguments(&cache_command, NULL, 2, INT_MAX, &argc, argv))
        return EXIT_USAGE;
    enum request request = strcmp(argv[1], "keep") == 0 ? REQUEST_KEEP : REQUEST_DROP;
    if (strcmp(argv[1], request_name(request)) != 0)
        return usage_error(&cache_command, "the first argument must be keep or drop");
    struct error error;
    if (geteuid() != 0) {
        error_set(&error, "this needs root: use sudo");
        return report(&error);
    }

    g_autoptr(GPtrArray) table = mount_table_read();
    g_autoptr(GPtrArray) selections = g_ptr_array_new_with_free_func(selection_free);
    int status = EXIT_SUCCESS;
    for (int i = 2; i < argc; i++)
        if (select_path(selections, table, argv[i], &error) < 0)
            status = report(&error);
    for (unsigned i = 0; i < selections->len; i++)
        status = apply(selections->pdata[i], request, table) ?: status;
    return status;
}

const struct command cache_command = {
    .name = "cache",
    .arguments = "keep|drop PATH...",
    .summary = "Keep files in the read cache, or drop them from it",
    .details =
        "  keep  Fetch the blocks that the files have now. They stay, whatever else is read,\n"
        "        until a drop or the unmount. Blocks that a file gets later need another keep.\n"
        "  drop  Take them out of the cache. The mount point drops everything, also what\n"
        "        deleted files had kept.\n"
        "\n"
        "A directory stands for all files below it on the same mount. Symbolic links in it are\n"
        "not followed.\n"
        "\n"
        "Example:\n"
        "  bassctl cache keep /srv/data/mysql/shop/orders.ibd\n"
        "  bassctl cache drop /srv/data\n",
    .run = run,
};
