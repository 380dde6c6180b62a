#include "cli/arguments.h"

static int run(int argc, char **argv)
{
    return run_request(&thaw_command, REQUEST_THAW, argc, argv);
}

const struct command thaw_command = {
    .name = "thaw",
    .arguments = "MOUNTPOINT",
    .summary = "Let writers go on after a freeze",
    .details =
        "It fails if the freeze had already ended, at its --timeout or otherwise. A snapshot\n"
        "that was taken meanwhile cannot be trusted.\n"
        "\n"
        "Example:\n"
        "  bassctl thaw /srv/data\n",
    .run = run,
};
