#include <stdlib.h>

#include "agent/config/values.h"
#include "agent/control/client.h"
#include "cli/arguments.h"
#include "common/util.h"

static int run(int argc, char **argv)
{
    g_autofree char *timeout = NULL;
    const GOptionEntry flags[] = {
        {"timeout", 0, 0, G_OPTION_ARG_FILENAME, &timeout, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&freeze_command, flags, 1, 1, &argc, argv))
        return EXIT_USAGE;
    uint64_t limit_us = REQUEST_NO_LIMIT;
    if (timeout && (!parse_duration_us(timeout, &limit_us) || limit_us < US_PER_MS))
        return usage_error(&freeze_command,
                           "--timeout must be a time above zero, such as 30 (seconds) or 5min");
    g_autofree char *mountpoint = resolve_mount_argument(argv[1]);
    struct error error;
    return control_freeze(mountpoint, limit_us, &error) < 0 ? report(&error) : EXIT_SUCCESS;
}

const struct command freeze_command = {
    .name = "freeze",
    .arguments = "MOUNTPOINT [--timeout SECONDS]",
    .summary = "Make the file system clean and durable, and hold writers, for a snapshot",
    .details = "Held writes are drained first. Over a directory, the whole file system that it is\n"
               "on freezes. If bassd dies, the file system thaws.\n"
               "\n"
               "  --timeout SECONDS  Thaw after this long, counted from the start of the command.\n"
               "                     The next 'bassctl thaw' then fails: discard the snapshot.\n"
               "\n"
               "Example:\n"
               "  bassctl freeze /srv/data --timeout 30 && take-snapshot\n"
               "  bassctl thaw /srv/data || discard-snapshot\n",
    .run = run,
};
