#include "cli/config_text.h"

#include <errno.h>
#include <glib.h>
#include <string.h>

#include "agent/config/keys.h"
#include "agent/config/words.h"

static int add_line(GString *text, const char *key, const char *value, struct error *error)
{
    if (!value) {
        g_string_append_printf(text, "%s\n", key);
        return 0;
    }
    bool is_plain = g_regex_match_simple("^[\\w/*.][\\w/*.:,=\\[\\]-]*$", value, G_REGEX_RAW, 0);
    const char *quote = is_plain ? "" : strchr(value, '"') ? "'" : "\"";
    if (strpbrk(value, "\r\n") || (*quote && strchr(value, *quote)))
        return fail(error, -EINVAL,
                    "the value of %s has a line break or both kinds of quote, which a "
                    "configuration file cannot hold",
                    key);
    g_string_append_printf(text, "%s = %s%s%s\n", key, quote, value, quote);
    return 0;
}

/* From each known key to its last value, in the order of the list. */
static int add_keys(GString *text, const struct options *options, const char *list,
                    struct error *error)
{
    g_auto(GStrv) words = words_split(list);
    g_autoptr(GHashTable) written = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    size_t start = text->len;
    for (unsigned i = g_strv_length(words); i-- > 0;) {
        g_autofree char *name = NULL, *value = NULL;
        word_split(words[i], &name, &value);
        g_autofree char *key = option_key_normalize(name);
        if (!option_key_is_known(key) || option_key_adds_up(key) || strcmp(key, "ro") == 0 ||
            !g_hash_table_add(written, g_strdup(key)))
            continue;

        /* In a file, a relative path would start beside that file. */
        bool is_path = strcmp(key, "credentials") == 0 || strcmp(key, "ceph-conf") == 0 ||
                       (strcmp(key, "cache") == 0 && *options->cache_directory);
        g_autofree char *path = is_path ? g_canonicalize_filename(value, NULL) : NULL;
        g_autoptr(GString) line = g_string_new(NULL);
        int result = add_line(line, key, path ?: value, error);
        if (result < 0)
            return result;
        g_string_insert(text, (gssize)start, line->str);
    }
    return 0;
}

int config_text(const struct options *options, const char *list, char **text, struct error *error)
{
    g_autoptr(GString) made = g_string_new("[volume]\n");
    int result = add_line(made, "source", options->source.text, error);
    if (result == 0 && !*options->device_name)
        result = add_line(made, "mountpoint", options->mountpoint, error);
    if (result == 0)
        result = add_keys(made, options, list, error);

    /* A list has many ways to say these, so they are written as they were understood. */
    for (unsigned i = 0; result == 0 && i < options->portal_count; i++)
        result = add_line(made, "portal", options->portals[i], error);
    if (result == 0 && *options->fs_options)
        result = add_line(made, "fs-options", options->fs_options, error);
    if (result == 0 && options->read_only)
        result = add_line(made, "ro", NULL, error);
    if (result == 0)
        *text = g_string_free(g_steal_pointer(&made), FALSE);
    return result;
}
