#include "agent/config/directories.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "agent/config/values.h"
#include "agent/mount/table.h"

#define EXPECTED "expected on, off, or directories with colons between them such as mail:metrics"

/* Alone, each is far more often a mistaken switch than the name of a directory. */
static bool is_mistaken_switch(const char *value)
{
    static const char *const words[] = {"of",     "auto",    "always",  "never",    "all", "none",
                                        "enable", "enabled", "disable", "disabled", NULL};
    g_autofree char *word = g_ascii_strdown(value, -1);
    return g_strv_contains(words, word);
}

/* Leaves out empty names and ".", and keeps a leading slash. Returns what is wrong, or NULL. */
static const char *append_path(GString *list, const char *path)
{
    size_t start = list->len;
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    for (char **name = names; *name; name++) {
        if (strcmp(*name, "..") == 0)
            return "give each directory from the file system's root, without '..'";
        if (strlen(*name) > NAME_MAX)
            return "a directory's name is too long";
        if (**name && strcmp(*name, ".") != 0)
            g_string_append_printf(list, "%s%s", list->len > start || *path == '/' ? "/" : "",
                                   *name);
    }
    if (list->len == start)
        g_string_append_c(list, '/');
    return NULL;
}

static const char *tidy_list(const char *value, GString *list)
{
    if (strchr(value, ','))
        return EXPECTED;
    if (is_mistaken_switch(value))
        return "expected on or off; for a directory of that name, put ./ before it";
    g_auto(GStrv) paths = g_strsplit(value, ":", -1);
    for (char **path = paths; *path; path++) {
        if (!*g_strstrip(*path))
            continue;
        g_string_append(list, list->len ? ":" : "");
        const char *fault = append_path(list, *path);
        if (fault)
            return fault;
    }
    return list->len ? NULL : EXPECTED;
}

/* The root has all the others within it, and overlaying that is overlay=on. */
static void store(struct options *options, const char *list)
{
    g_auto(GStrv) paths = g_strsplit(list, ":", -1);
    bool has_root = g_strv_contains((const char *const *)paths, "/");
    g_strlcpy(options->overlay_directories, has_root ? "" : list,
              sizeof options->overlay_directories);
}

int overlay_option_set(struct options *options, const char *value, struct error *error)
{
    bool on = true;
    g_autoptr(GString) list = g_string_new(NULL);
    const char *fault = parse_switch(value, &on) ? NULL : tidy_list(value, list);
    if (!fault && list->len >= sizeof options->overlay_directories)
        fault = "the list may have 1023 bytes at most";
    if (fault)
        return fail(error, -EINVAL, "bad value '%.80s' for overlay: %s", value, fault);
    options->overlay = on;
    store(options, list->str);
    return 0;
}

void overlay_option_strip(struct options *options, const char *mountpoint)
{
    if (strcmp(mountpoint, "/") == 0)
        return;
    g_auto(GStrv) paths = g_strsplit(options->overlay_directories, ":", -1);
    g_autoptr(GString) list = g_string_new(NULL);
    for (char **path = paths; *path; path++) {
        const char *rest = *path;
        if (path_is_within(rest, mountpoint))
            rest = rest[strlen(mountpoint)] ? rest + strlen(mountpoint) + 1 : "/";
        g_string_append_printf(list, "%s%s", list->len ? ":" : "", rest);
    }
    store(options, list->str);
}

static const char *from_root(const char *path)
{
    return path + (*path == '/');
}

/* Of equal paths, the first stays. */
static bool is_covered(char **paths, char **path)
{
    for (char **other = paths; *other; other++) {
        const char *inner = from_root(*path), *outer = from_root(*other);
        if (path_is_within(inner, outer) && (other < path || strcmp(inner, outer) != 0))
            return true;
    }
    return false;
}

char **overlay_option_directories(const struct options *options)
{
    g_auto(GStrv) paths = g_strsplit(options->overlay_directories, ":", -1);
    g_autoptr(GStrvBuilder) directories = g_strv_builder_new();
    for (char **path = paths; *path; path++)
        if (!is_covered(paths, path))
            g_strv_builder_add(directories, from_root(*path));
    return g_strv_builder_end(directories);
}
