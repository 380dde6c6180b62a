#include "cli/remount.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

#include "agent/config/keys.h"
#include "agent/config/parse.h"
#include "agent/config/words.h"
#include "agent/control/client.h"
#include "agent/control/report.h"
#include "agent/mount/fs_options.h"
#include "agent/mount/table.h"
#include "cli/arguments.h"
#include "common/util.h"

#define CHANGEABLE "ro,rw,nosuid,suid,nodev,dev,noexec,exec,nosymfollow,symfollow"
#define SETTLE_US US_PER_SECOND
#define RETRY_US (10 * US_PER_MS)
#define ATIME_ATTRIBUTES (MOUNT_ATTR__ATIME | MOUNT_ATTR_NODIRATIME)

static bool has_word(const char *list, const char *word)
{
    g_auto(GStrv) words = words_split(list);
    return words && g_strv_contains((const char *const *)words, word);
}

bool is_remount(const char *list)
{
    return has_word(list, "remount");
}

/* mount(8) repeats the options of the fstab line, or else those of the mount table. */
static int select_words(const char *list, const struct mount_entry *mount, const char *mounted_with,
                        GString *selected, struct error *error)
{
    g_auto(GStrv) words = words_split(list);
    for (char **word = words; *word; word++) {
        if (has_word(CHANGEABLE, *word) || has_word(mounted_with, *word))
            g_string_append_printf(selected, "%s,", *word);
        else if (!has_word("remount,bind", *word) && !fs_option_is_for_fstab(*word) &&
                 !has_word(mount->options, *word) && !has_word(mount->super_options, *word))
            return fail(error, -EINVAL,
                        "cannot apply '%.*s' to %s while it is mounted: a remount changes only "
                        "ro, nosuid, nodev, noexec and nosymfollow",
                        (int)strcspn(*word, "="), *word, mount->path);
    }
    return 0;
}

/* The kernel keeps the atime flags if it is given none, but resets these two. */
static unsigned long flags_for(const struct mount_entry *mount, unsigned attributes)
{
    return MS_REMOUNT | fs_attributes_as_flags(attributes & ~ATIME_ATTRIBUTES) |
           (mount_has_super_option(mount, "sync") ? MS_SYNCHRONOUS : 0) |
           (mount_has_super_option(mount, "lazytime") ? MS_LAZYTIME : 0);
}

/* Those of the mount, with the words of `list` applied. */
static int find_flags(const struct mount_entry *mount, const char *list, const char *mounted_with,
                      unsigned long *flags, struct error *error)
{
    g_autoptr(GString) selected = g_string_new(NULL);
    g_auto(GStrv) present = words_split(mount->options);
    for (char **word = present; *word; word++)
        if (has_word(CHANGEABLE, *word))
            g_string_append_printf(selected, "%s,", *word);

    g_autofree struct options *options = g_new(struct options, 1);
    g_auto(FsOptions) fs = {0};
    options_init(options);
    int result = select_words(list, mount, mounted_with, selected, error);
    if (result == 0)
        result = options_parse_list(selected->str, options, error);
    if (result == 0)
        result = fs_options_parse(options->fs_options, 0, &fs, error);
    if (result == 0)
        *flags = flags_for(mount, fs.attributes) | (options->read_only ? MS_RDONLY : 0) |
                 (has_word(list, "bind") ? MS_BIND : 0);
    return result;
}

/*
 * A file stays in use until a moment after the program has closed it. With overlay=DIR this
 * remounts the file system itself, on which bassd also has each file open until it is drained.
 */
static int apply_flags(const char *path, unsigned long flags, bool scoped, struct error *error)
{
    int result = scoped && flags & MS_RDONLY
                     ? control_call(path, REQUEST_FLUSH, UINT64_MAX, NULL, error)
                     : 0;
    uint64_t deadline_us = now_us() + SETTLE_US;
    for (; result == 0 && mount(NULL, path, NULL, flags, NULL) < 0; g_usleep(RETRY_US))
        if (errno != EBUSY || now_us() >= deadline_us)
            return fail_errno(error, "cannot remount %s%s", path,
                              errno == EBUSY ? ", which has a file open for writing" : "");
    return result;
}

static int change(const char *path, const char *list, struct error *error)
{
    g_autoptr(json_object) status = NULL;
    int result = control_call(path, REQUEST_STATUS, UINT64_MAX, &status, error);
    if (result < 0)
        return result;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *entry = mount_table_at(table, path);
    if (!entry)
        return fail(error, -ENOENT, "nothing is mounted at %s", path);
    if (strcmp(json_get_text(status, "state"), "frozen") == 0)
        return fail(error, -EBUSY, "%s is frozen: run 'bassctl thaw' first", path);

    unsigned long before = 0, after = 0;
    result = find_flags(entry, "", "", &before, error)
                 ?: find_flags(entry, list, json_get_text(status, "options"), &after, error);
    bool scoped = json_count(json_object_object_get(status, "overlay_directories")) > 0;
    if (result < 0 || (result = apply_flags(path, after, scoped, error)) < 0)
        return result;
    result = control_call(path, REQUEST_REMOUNT, UINT64_MAX, NULL, error);
    if (result < 0)
        mount(NULL, path, NULL, before | (after & MS_BIND), NULL);
    return result;
}

int remount(const char *path, const char *list)
{
    g_autofree char *mountpoint = resolve_mount_argument(path);
    struct error error;
    return change(mountpoint, list, &error) < 0 ? report(&error) : EXIT_SUCCESS;
}
