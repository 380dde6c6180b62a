#include "agent/transport/iscsi/path_record.h"

#include <glib.h>
#include <inttypes.h>
#include <string.h>

#include "common/log.h"
#include "common/state_directory.h"

/* The LUN's name hash in hexadecimal, then a line of "MARK PORTAL" for each portal that has one. */
#define SUFFIX ".paths"

static const char *const mark_names[] = {[MARK_OURS] = "ours", [MARK_FOREIGN] = "foreign"};

static char *read_text(const char *file)
{
    char *text = NULL;
    g_file_get_contents(file, &text, NULL, NULL);
    return text;
}

struct path_record path_record_load(const struct options *options)
{
    g_autofree char *file = state_file_path(options->source.text, SUFFIX);
    g_autofree char *text = read_text(file);
    g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", -1);
    struct path_record record = {0};
    guint64 name_hash;
    if (!lines[0] || !g_ascii_string_to_unsigned(lines[0], 16, 0, UINT64_MAX, &name_hash, NULL))
        return record;

    record.exists = true;
    record.name_hash = name_hash;
    for (unsigned path = 0; path < options_path_count(options); path++) {
        for (enum portal_mark mark = MARK_OURS; mark <= MARK_FOREIGN; mark++) {
            g_autofree char *line =
                g_strconcat(mark_names[mark], " ", options_path_portal(options, path), NULL);
            if (g_strv_contains((const char *const *)lines, line))
                record.marks[path] = mark;
        }
    }
    return record;
}

void path_record_store(const struct options *options, const struct path_record *record)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_append_printf(text, "%016" PRIx64 "\n", record->name_hash);
    for (unsigned path = 0; path < options_path_count(options); path++)
        if (record->marks[path] != MARK_NONE)
            g_string_append_printf(text, "%s %s\n", mark_names[record->marks[path]],
                                   options_path_portal(options, path));

    g_autofree char *file = state_file_path(options->source.text, SUFFIX);
    g_autofree char *stored = read_text(file);
    g_autoptr(GError) error = NULL;
    if (g_strcmp0(stored, text->str) != 0 &&
        !g_file_set_contents_full(file, text->str, (gssize)text->len,
                                  G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_DURABLE,
                                  0600, &error))
        log_warning("cannot remember which portals lead to the LUN: %s", error->message);
}
