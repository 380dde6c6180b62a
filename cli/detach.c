#include "cli/arguments.h"
#include "cli/release.h"

static int run(int argc, char **argv)
{
    gboolean force = FALSE;
    const GOptionEntry flags[] = {{"force", 'f', 0, G_OPTION_ARG_NONE, &force, NULL, NULL}, {0}};
    if (!parse_arguments(&detach_command, flags, 1, 1, &argc, argv))
        return EXIT_USAGE;
    return release(argv[1], force);
}

const struct command detach_command = {
    .name = "detach",
    .arguments = "[--force] DEVICE",
    .summary = "Make an attached LUN durable and release it",
    .details =
        "  -f, --force  Also if the device is in use, or its bassd is dead or stuck.\n"
        "               What is stacked on a /dev/bass/NAME is flushed and taken down first.\n"
        "\n"
        "Example:\n"
        "  bassctl detach /dev/loop3\n",
    .run = run,
};
