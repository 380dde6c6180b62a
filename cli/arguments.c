#include "cli/arguments.h"

#include <stdlib.h>
#include <string.h>

#include "agent/config/source.h"
#include "agent/control/client.h"
#include "agent/mount/table.h"
#include "cli/waiting.h"

static void drop_separator(int *argc, char **argv)
{
    for (int i = 1; i < *argc; i++) {
        if (strcmp(argv[i], "--") == 0) {
            memmove(&argv[i], &argv[i + 1], (size_t)(--*argc - i) * sizeof *argv);
            return;
        }
    }
}

bool parse_arguments(const struct command *command, const GOptionEntry *flags, int least, int most,
                     int *argc, char **argv)
{
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_help_enabled(context, FALSE);
    g_option_context_add_main_entries(context, flags ?: (GOptionEntry[]){{0}}, NULL);
    g_autoptr(GError) problem = NULL;
    if (!g_option_context_parse(context, argc, &argv, &problem)) {
        /* Whatever follows an unknown --flag= could be a secret. */
        usage_error(command, "%c%.*s", g_ascii_tolower(*problem->message),
                    (int)strcspn(problem->message + 1, "="), problem->message + 1);
        return false;
    }
    drop_separator(argc, argv);
    int count = *argc - 1;
    if (count < least || count > most) {
        usage_error(command, "too %s arguments", count < least ? "few" : "many");
        return false;
    }
    for (int i = 1; i <= count; i++) {
        if (!*argv[i]) {
            usage_error(command, "an argument is empty");
            return false;
        }
    }
    return true;
}

bool parse_inquiry_arguments(const struct command *command, int *argc, char **argv, char ***lists,
                             gboolean *json)
{
    const GOptionEntry flags[] = {
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, lists, NULL, NULL},
        {"json", 0, 0, G_OPTION_ARG_NONE, json, NULL, NULL},
        {0},
    };
    return parse_arguments(command, flags, 1, 1, argc, argv);
}

char *resolve_mount_argument(const char *path)
{
    char *mountpoint = path_resolve(path);
    waiting_set_mount(mountpoint);
    return mountpoint;
}

bool argument_is_source(const char *argument)
{
    if (source_is_url(argument))
        return true;
    g_autofree char *path = path_resolve(argument);
    g_autoptr(GPtrArray) table = mount_table_read();
    return mount_is_overlay(mount_table_at(table, path)) || g_file_test(path, G_FILE_TEST_IS_DIR);
}

int run_request(const struct command *command, enum request request, int argc, char **argv)
{
    if (!parse_arguments(command, NULL, 1, 1, &argc, argv))
        return EXIT_USAGE;
    g_autofree char *mountpoint = resolve_mount_argument(argv[1]);
    struct error error;
    return control_call(mountpoint, request, UINT64_MAX, NULL, &error) < 0 ? report(&error) : 0;
}
