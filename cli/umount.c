#include "agent/config/load.h"
#include "cli/arguments.h"
#include "cli/release.h"

static int clear_configured(const char *config_path)
{
    g_autofree struct options *options = g_new(struct options, 1);
    struct error error;
    if (options_load(&(struct invocation){.config_path = config_path}, options, &error) < 0)
        return report(&error);
    return release_if_dead(options->mountpoint);
}

static int run(int argc, char **argv)
{
    gboolean force = FALSE;
    g_autofree char *config_path = NULL;
    const GOptionEntry flags[] = {
        {"force", 'f', 0, G_OPTION_ARG_NONE, &force, NULL, NULL},
        {"config", 'c', 0, G_OPTION_ARG_FILENAME, &config_path, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&umount_command, flags, 0, 1, &argc, argv))
        return EXIT_USAGE;
    if (config_path ? argc > 1 || !force : argc == 1)
        return usage_error(&umount_command, "give a mount point, or --force and --config");
    return config_path ? clear_configured(config_path) : release(argv[1], force);
}

const struct command umount_command = {
    .name = "umount",
    .arguments = "[--force] MOUNTPOINT",
    .summary = "Unmount, and return once everything is durable and released",
    .details = "A mount that is busy, frozen or cannot be flushed stays as it is.\n"
               "\n"
               "  -f, --force      Clear a stale mount. Flush a live one and take it from its\n"
               "                   users; if no data moves for 10 seconds, kill its bassd.\n"
               "  --config CONFIG  With --force, in place of MOUNTPOINT: clear that volume's\n"
               "                   mount if it is dead, and leave a live one alone.\n"
               "\n"
               "Example:\n"
               "  bassctl umount /srv/data\n",
    .run = run,
};
