#include "cli/unit.h"

#include <errno.h>
#include <glib.h>
#include <string.h>
#include <unistd.h>

#include "cli/configured.h"
#include "common/program.h"

bool units_are_in_use(void)
{
    return systemd_is_running() && strcmp(config_directory(), USUAL_CONFIG_DIRECTORY) == 0;
}

/* `unit` may be NULL. */
static int systemctl(const char *verb, const char *unit, struct error *error)
{
    const char *argv[] = {"systemctl", "--quiet", verb, unit, NULL};
    return program_run(argv, UINT64_MAX, NULL, error);
}

static void add_requirement(GString *text, const char *path)
{
    g_string_append(text, "RequiresMountsFor=\"");
    for (; *path; path++) {
        if (strchr("%\"\\", *path))
            g_string_append_c(text, *path == '%' ? '%' : '\\');
        g_string_append_c(text, *path);
    }
    g_string_append(text, "\"\n");
}

/* Or the unit could start before a disk is mounted, and use the empty directory beneath. */
static int require_mounts(const char *drop_in, const struct options *options, struct error *error)
{
    bool is_directory = options->source.kind == SOURCE_DIRECTORY;
    if (!is_directory && !*options->cache_directory)
        return 0;
    g_autofree char *path = g_canonicalize_filename(
        is_directory ? options->source.text : options->cache_directory, NULL);
    g_autoptr(GString) text = g_string_new("[Unit]\n");
    add_requirement(text, path);

    g_autofree char *directory = g_path_get_dirname(drop_in);
    g_autoptr(GError) problem = NULL;
    g_mkdir_with_parents(directory, 0755);
    if (!g_file_set_contents(drop_in, text->str, -1, &problem))
        return fail(error, -EIO, "%s", problem->message);
    return systemctl("daemon-reload", NULL, error);
}

int unit_start(const char *name, const struct options *options, struct error *error)
{
    g_autofree char *unit = g_strdup_printf("bass@%s.service", name);
    g_autofree char *drop_in = g_strdup_printf("/etc/systemd/system/%s.d/bassctl-add.conf", unit);
    int result = require_mounts(drop_in, options, error);
    if (result < 0 || systemctl("start", unit, error) == 0)
        return result;
    systemctl("stop", unit, error);
    unlink(drop_in);
    return fail(error, -EIO, "%s did not start: 'journalctl -u %s' says why", unit, unit);
}
