#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/control/client.h"
#include "cli/arguments.h"
#include "cli/format.h"

static int run(int argc, char **argv)
{
    if (!parse_arguments(&grow_command, NULL, 1, 1, &argc, argv))
        return EXIT_USAGE;
    g_autofree char *mountpoint = resolve_mount_argument(argv[1]);
    g_autoptr(json_object) result = NULL;
    struct error error;
    if (control_call(mountpoint, REQUEST_GROW, UINT64_MAX, &result, &error) < 0)
        return report(&error);

    uint64_t before = json_get_number(result, "old_bytes");
    uint64_t after = json_get_number(result, "new_bytes");
    print_text(mountpoint);
    if (after != before)
        printf(" has grown from %s to %s\n", format_bytes(before).text, format_bytes(after).text);
    else
        printf(" fills its %s, which still has %s\n",
               json_get_number(result, "partition") ? "partition" : "LUN",
               format_bytes(after).text);
    return EXIT_SUCCESS;
}

const struct command grow_command = {
    .name = "grow",
    .arguments = "MOUNTPOINT",
    .summary = "Grow the file system, while mounted, to fill a LUN that has grown",
    .details = "Enlarge the LUN at the target first. BASS does not edit partition tables: a file\n"
               "system in a partition grows to the size that the table gives it.\n"
               "\n"
               "Example:\n"
               "  bassctl grow /srv/data\n",
    .run = run,
};
