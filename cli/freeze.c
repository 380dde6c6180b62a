#include "cli/arguments.h"

static int run(int argc, char **argv)
{
    return run_request(&freeze_command, REQUEST_FREEZE, argc, argv);
}

const struct command freeze_command = {
    .name = "freeze",
    .arguments = "MOUNTPOINT",
    .summary = "Make the file system clean and durable, and hold writers, for a snapshot",
    .details = "Held writes are drained first. Over a directory, the whole file system that it is\n"
               "on freezes. If bassd dies, the file system thaws.\n"
               "\n"
               "Example:\n"
               "  bassctl freeze /srv/data && take-snapshot; bassctl thaw /srv/data\n",
    .run = run,
};
