#include "cli/arguments.h"

static int run(int argc, char **argv)
{
    return run_request(&flush_command, REQUEST_FLUSH, argc, argv);
}

const struct command flush_command = {
    .name = "flush",
    .arguments = "MOUNTPOINT",
    .summary = "Make everything written so far durable",
    .details = "It waits as long as I/O does. An attached DEVICE can be flushed too.\n"
               "\n"
               "Example:\n"
               "  bassctl flush /srv/data\n",
    .run = run,
};
