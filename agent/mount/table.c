#include "agent/mount/table.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "common/util.h"

#include "agent/mount/device_name.h"

#define SYMLINKS_MOST 40

enum {
    FIELD_ID,
    FIELD_PARENT,
    FIELD_DEVICE,
    FIELD_ROOT,
    FIELD_PATH,
    FIELD_OPTIONS,
    FIELD_FIRST_OPTIONAL
};

static void entry_free(void *pointer)
{
    struct mount_entry *entry = pointer;
    g_free(entry->root);
    g_free(entry->path);
    g_free(entry->type);
    g_free(entry->source);
    g_free(entry->options);
    g_free(entry->super_options);
    g_free(entry);
}

/* The kernel writes blanks and backslashes as \ooo. */
static char *unescape(const char *field)
{
    GString *text = g_string_new(NULL);
    for (; *field; field++) {
        char byte = *field;
        if (byte == '\\' && strspn(field + 1, "01234567") >= 3) {
            byte = (char)((field[1] - '0') << 6 | (field[2] - '0') << 3 | (field[3] - '0'));
            field += 3;
        }
        g_string_append_c(text, byte);
    }
    return g_string_free(text, FALSE);
}

static unsigned number_at(const char *text)
{
    return (unsigned)g_ascii_strtoull(text, NULL, 10);
}

static struct mount_entry *parse_entry(const char *line)
{
    g_auto(GStrv) fields = g_strsplit(line, " ", -1);
    unsigned count = g_strv_length(fields), dash = FIELD_FIRST_OPTIONAL;
    struct mount_entry entry = {0};
    for (; dash < count && strcmp(fields[dash], "-") != 0; dash++) {
        if (g_str_has_prefix(fields[dash], "shared:"))
            entry.peer_group = number_at(fields[dash] + strlen("shared:"));
        if (g_str_has_prefix(fields[dash], "master:"))
            entry.master_group = number_at(fields[dash] + strlen("master:"));
    }
    const char *colon = dash + 3 < count ? strchr(fields[FIELD_DEVICE], ':') : NULL;
    if (!colon)
        return NULL;

    entry.id = number_at(fields[FIELD_ID]);
    entry.parent_id = number_at(fields[FIELD_PARENT]);
    entry.device = makedev(number_at(fields[FIELD_DEVICE]), number_at(colon + 1));
    entry.root = unescape(fields[FIELD_ROOT]);
    entry.path = unescape(fields[FIELD_PATH]);
    entry.type = unescape(fields[dash + 1]);
    entry.source = unescape(fields[dash + 2]);
    entry.options = unescape(fields[FIELD_OPTIONS]);
    entry.super_options = unescape(fields[dash + 3]);
    return g_memdup2(&entry, sizeof entry);
}

GPtrArray *mountinfo_parse(const char *text)
{
    GPtrArray *table = g_ptr_array_new_with_free_func(entry_free);
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        struct mount_entry *entry = parse_entry(*line);
        if (entry)
            g_ptr_array_add(table, entry);
    }
    return table;
}

GPtrArray *mount_table_read(void)
{
    g_autofree char *text = NULL;
    g_file_get_contents(MOUNT_TABLE_PATH, &text, NULL, NULL);
    return mountinfo_parse(text ?: "");
}

const struct mount_entry *mount_table_at(const GPtrArray *table, const char *path)
{
    /* Mostly the later is on top, but a mount can be moved over a younger one. */
    const struct mount_entry *top = NULL;
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (strcmp(entry->path, path) == 0 && !(top && top->parent_id == entry->id))
            top = entry;
    }
    return top;
}

/* Not by statx(), which a file system that has shut down refuses. */
const struct mount_entry *mount_table_reached_by(const GPtrArray *table, const char *path)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    g_autofree char *info_path = g_strdup_printf("/proc/self/fdinfo/%d", fd);
    g_autofree char *info = NULL;
    const char *line =
        g_file_get_contents(info_path, &info, NULL, NULL) ? strstr(info, "mnt_id:") : NULL;
    for (unsigned i = 0; line && i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        if (mount->id == strtoul(line + strlen("mnt_id:"), NULL, 10))
            return mount;
    }
    return NULL;
}

const struct mount_entry *mount_table_of(const GPtrArray *table, dev_t device)
{
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (entry->device == device)
            return entry;
    }
    return NULL;
}

const struct mount_entry *mount_table_parent(const GPtrArray *table,
                                             const struct mount_entry *mount)
{
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (entry->id == mount->parent_id)
            return entry;
    }
    return NULL;
}

/* A copy that propagation made has the same name in a parent that follows the original's. */
static bool is_propagated(const GPtrArray *table, const struct mount_entry *copy,
                          const struct mount_entry *original)
{
    const struct mount_entry *to = mount_table_parent(table, copy);
    const struct mount_entry *from = mount_table_parent(table, original);
    if (!to || !from || to == from || !from->peer_group)
        return false;
    if (to->peer_group != from->peer_group && to->master_group != from->peer_group)
        return false;
    return strcmp(copy->path, to->path) == 0 || strcmp(original->path, from->path) == 0 ||
           g_strcmp0(strrchr(copy->path, '/'), strrchr(original->path, '/')) == 0;
}

const struct mount_entry *mount_table_bind_of(const GPtrArray *table,
                                              const struct mount_entry *mount)
{
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *entry = table->pdata[i];
        if (entry != mount && entry->device == mount->device && !is_propagated(table, entry, mount))
            return entry;
    }
    return NULL;
}

bool mount_has_super_option(const struct mount_entry *mount, const char *word)
{
    g_auto(GStrv) words = g_strsplit(mount ? mount->super_options : "", ",", -1);
    return g_strv_contains((const char *const *)words, word);
}

bool mount_is_overlay(const struct mount_entry *mount)
{
    return mount &&
           (strcmp(mount->type, "fuse.bass") == 0 || strcmp(mount->type, "fuseblk.bass") == 0);
}

bool path_is_within(const char *path, const char *directory)
{
    size_t length = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
    return strncmp(path, directory, length) == 0 && (path[length] == '/' || !path[length]);
}

static bool is_within_any(const GPtrArray *mounts, const char *path)
{
    for (unsigned i = 0; i < mounts->len; i++) {
        const struct mount_entry *entry = mounts->pdata[i];
        if (path_is_within(path, entry->path))
            return true;
    }
    return false;
}

char *path_resolve(const char *path)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    g_autoptr(GPtrArray) overlays = g_ptr_array_new();
    for (unsigned i = 0; i < table->len; i++)
        if (mount_is_overlay(table->pdata[i]))
            g_ptr_array_add(overlays, table->pdata[i]);
    g_autofree char *resolved = path_resolve_outside(path, overlays);
    char *name = g_str_has_prefix(resolved, "/dev/loop") ? device_name_find(resolved) : NULL;
    return name ?: g_steal_pointer(&resolved);
}

char *path_resolve_outside(const char *path, const GPtrArray *mounts)
{
    /* Not g_get_current_dir(), which stats the directory. */
    g_autofree char *start = g_file_read_link("/proc/self/cwd", NULL);
    char *done = g_strdup(*path == '/' || !start ? "/" : start);
    g_autoptr(GString) rest = g_string_new(path);

    for (int links = 0; rest->len;) {
        size_t length = strcspn(rest->str, "/");
        g_autofree char *name = g_strndup(rest->str, length);
        g_string_erase(rest, 0, (gssize)MIN(length + 1, rest->len));
        g_autofree char *next = g_canonicalize_filename(name, done);

        g_autofree char *link = NULL;
        if (links < SYMLINKS_MOST && !is_within_any(mounts, next) && !device_name_is_path(next))
            link = g_file_read_link(next, NULL);
        if (link) {
            links++;
            g_string_prepend(g_string_prepend_c(rest, '/'), link);
        }
        if (!link || *link == '/') {
            g_free(done);
            done = g_strdup(link ? "/" : next);
        }
    }
    return done;
}
