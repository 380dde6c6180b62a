#include "agent/history/history_file.h"

#include <string.h>

#include "common/log.h"
#include "common/state_directory.h"

static char *path_for(const struct options *options)
{
    g_autofree char *name = g_strdup_printf("%s %u", options->source.text, options->partition);
    return state_file_path(name, ".history");
}

void history_file_load(struct history *history, const struct options *options)
{
    g_autofree char *path = path_for(options);
    char *contents;
    size_t length;
    if (!g_file_get_contents(path, &contents, &length, NULL))
        return;
    g_autoptr(GBytes) bytes = g_bytes_new_take(contents, length);
    if (!history_import(history, bytes))
        log_warning("%s/%s is damaged or of a later release; learning starts afresh",
                    state_directory(), basename(path));
}

void history_file_save(struct history *history, const struct options *options)
{
    g_autofree char *path = path_for(options);
    g_autoptr(GBytes) bytes = history_export(history);
    g_autoptr(GError) error = NULL;
    /* Not synced: its hash shows a torn one. */
    if (!g_file_set_contents_full(path, g_bytes_get_data(bytes, NULL),
                                  (gssize)g_bytes_get_size(bytes), G_FILE_SET_CONTENTS_NONE, 0600,
                                  &error))
        log_warning("cannot keep what this mount has learned in %s: %s", state_directory(),
                    error->message);
}
