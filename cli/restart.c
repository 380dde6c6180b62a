/* restart, set and reload: three ways to ask for the same hand-over. */
#include <errno.h>
#include <stdlib.h>

#include "agent/config/keys.h"
#include "agent/config/load.h"
#include "agent/config/parse.h"
#include "agent/control/client.h"
#include "agent/control/report.h"
#include "cli/arguments.h"
#include "common/log.h"

static int hand_over(const char *path, const char *config_path, const char *list)
{
    g_autofree char *mountpoint = resolve_mount_argument(path);
    g_autofree char *directory = g_get_current_dir();
    struct restart_request request = {directory, (char *)config_path, (char *)list};
    g_autoptr(json_object) result = NULL;
    struct error error;
    if (control_restart(mountpoint, &request, &result, &error) < 0)
        return report(&error);

    g_autoptr(json_object) status = NULL;
    if (control_status(mountpoint, &status, &error) < 0)
        return report(&error);
    log_info("%s is served by bassd %s; programs paused for %ju ms", mountpoint,
             json_get_text(status, "version"),
             (uintmax_t)(json_get_number(result, "pause_us") / US_PER_MS));
    report_log_notes(status);
    return EXIT_SUCCESS;
}

static int run_restart(int argc, char **argv)
{
    if (!parse_arguments(&restart_command, NULL, 1, 1, &argc, argv))
        return EXIT_USAGE;
    return hand_over(argv[1], "", "");
}

static int run_set(int argc, char **argv)
{
    g_auto(GStrv) lists = NULL;
    const GOptionEntry flags[] = {
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&set_command, flags, 1, INT_MAX, &argc, argv))
        return EXIT_USAGE;
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    if (lists)
        g_strv_builder_addv(builder, (const char **)lists);
    for (int i = 2; i < argc; i++)
        g_strv_builder_add(builder, argv[i]);
    g_auto(GStrv) words = g_strv_builder_end(builder);
    g_autofree char *list = g_strjoinv(",", words);
    if (!*list)
        return usage_error(&set_command, "too few arguments: name an option to change");

    /* Parsed here first, so that a secret put in the wrong place goes no further. */
    g_autofree struct options *options = g_new(struct options, 1);
    struct error error;
    options_init(options);
    if (options_parse_list(list, options, &error) < 0) {
        report(&error);
        return EXIT_USAGE;
    }
    return hand_over(argv[1], "", list);
}

static int run_reload(int argc, char **argv)
{
    g_auto(GStrv) lists = NULL;
    const GOptionEntry flags[] = {
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&reload_command, flags, 1, 1, &argc, argv))
        return EXIT_USAGE;
    if (!g_file_test(argv[1], G_FILE_TEST_IS_REGULAR) && g_file_test(argv[1], G_FILE_TEST_EXISTS))
        return usage_error(&reload_command,
                           "CONFIG is a regular file; for a mount point, use 'bassctl restart'");
    g_autofree char *list = lists ? g_strjoinv(",", lists) : g_strdup("");
    g_autofree struct options *options = g_new(struct options, 1);
    struct error error;
    if (options_load(&(struct invocation){.config_path = argv[1], .list = list}, options, &error)) {
        report(&error);
        return EXIT_USAGE;
    }

    g_autofree char *mountpoint = resolve_mount_argument(options->mountpoint);
    g_autoptr(json_object) status = NULL;
    if (control_status(mountpoint, &status, &error) == -ENOENT) {
        error_set(&error, "%s is not mounted, and the mountpoint cannot change while mounted",
                  mountpoint);
        return report(&error);
    }
    g_autofree char *config_path = g_canonicalize_filename(argv[1], NULL);
    return hand_over(mountpoint, config_path, list);
}

const struct command restart_command = {
    .name = "restart",
    .arguments = "MOUNTPOINT",
    .summary = "Hand a mount to the installed bassd, while programs keep running",
    .details = "Programs pause for a moment, and keep their open files, mappings and locks. The\n"
               "options stay as they are. If the new bassd fails, the old one carries on.\n"
               "\n"
               "Example:\n"
               "  bassctl restart /srv/data\n",
    .run = run_restart,
};

const struct command set_command = {
    .name = "set",
    .arguments = "MOUNTPOINT OPTION,...",
    .summary = "Change the options of a mount, while programs keep running",
    .details =
        "It is a restart with other options, which 'bassctl help mount' lists. They last until\n"
        "the next reload or mount. These cannot change while mounted: overlay, idmap,\n"
        "partition, uuid, fs-options and ro.\n"
        "\n"
        "Examples:\n"
        "  bassctl set /srv/data memory=1G,max-age=2\n"
        "  bassctl set /srv/data credentials=/etc/bass/new.chap\n",
    .run = run_set,
};

const struct command reload_command = {
    .name = "reload",
    .arguments = "CONFIG [-o OPTION,...]",
    .summary = "Apply an edited configuration file, while programs keep running",
    .details = "It is a restart with the options that 'bassctl mount CONFIG' would have now.\n"
               "'systemctl reload bass@NAME' runs this.\n"
               "\n"
               "Example:\n"
               "  bassctl reload /etc/bass/data.conf\n",
    .run = run_reload,
};
