#include "cli/unit.h"

#include <errno.h>
#include <glib.h>
#include <string.h>
#include <unistd.h>

#include "agent/mount/table.h"
#include "cli/configured.h"
#include "common/program.h"

#define HEADING "[Unit]\n"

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

bool units_start_at_boot(void)
{
    return systemctl("is-enabled", "bass.service", &(struct error){0}) == 0;
}

int unit_refuse_active(const char *name, struct error *error)
{
    g_autofree char *unit = g_strdup_printf("bass@%s.service", name);
    if (systemctl("is-active", unit, error) == 0)
        return fail(error, -EBUSY, "%s is still running: stop it, or choose another name", unit);
    return 0;
}

/* The one setting takes a list of quoted words, and the other the rest of its line as it is. */
static void add_path(GString *text, const char *setting, const char *path, bool is_list)
{
    g_string_append_printf(text, "%s=%s", setting, is_list ? "\"" : "");
    for (; *path; path++) {
        if (strchr(is_list ? "%\"\\" : "%", *path))
            g_string_append_c(text, *path == '%' ? '%' : '\\');
        g_string_append_c(text, *path);
    }
    g_string_append(text, is_list ? "\"\n" : "\n");
}

static char *mountpoint_under(const char *path)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    char *place = path_resolve(path);
    while (strcmp(place, "/") != 0 && !mount_table_at(table, place)) {
        g_autofree char *below = place;
        place = g_path_get_dirname(below);
    }
    return place;
}

/*
 * Or the unit could start before a disk is mounted, and use the empty directory beneath. The
 * assertion is for a disk that goes while the start is already queued.
 */
static int require_mounts(const char *drop_in, const struct options *options, struct error *error)
{
    bool is_directory = options->source.kind == SOURCE_DIRECTORY;
    g_autoptr(GString) text = g_string_new(HEADING);
    g_autofree char *parent = g_path_get_dirname(options->mountpoint);
    g_autofree char *parent_disk = mountpoint_under(parent);
    if (!*options->device_name && strcmp(parent_disk, "/") != 0)
        add_path(text, "RequiresMountsFor", parent, true);
    if (is_directory || *options->cache_directory) {
        g_autofree char *path =
            path_resolve(is_directory ? options->source.text : options->cache_directory);
        g_autofree char *disk = mountpoint_under(path);
        add_path(text, "RequiresMountsFor", path, true);
        if (is_directory)
            add_path(text, "AssertPathIsMountPoint", disk, false);
    }
    /* An earlier volume of this name may have left one. */
    if (strcmp(text->str, HEADING) == 0)
        return unlink(drop_in) == 0 ? systemctl("daemon-reload", NULL, error) : 0;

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
