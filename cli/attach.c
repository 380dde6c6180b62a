#include <stdio.h>

#include "cli/arguments.h"
#include "cli/launch.h"

static int run(int argc, char **argv)
{
    g_auto(GStrv) lists = NULL;
    const GOptionEntry flags[] = {
        {"options", 'o', 0, G_OPTION_ARG_FILENAME_ARRAY, &lists, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&attach_command, flags, 1, 1, &argc, argv))
        return EXIT_USAGE;
    g_autoptr(json_object) status = NULL;
    struct invocation invocation = {.attach = true};
    bool is_config = !argument_is_source(argv[1]) && g_file_test(argv[1], G_FILE_TEST_IS_REGULAR);
    *(is_config ? &invocation.config_path : &invocation.source) = argv[1];
    int result = launch_daemon(invocation, lists, "--attach", &status);
    if (result == 0)
        puts(json_get_text(status, "mountpoint"));
    return result;
}

const struct command attach_command = {
    .name = "attach",
    .arguments = "SOURCE|CONFIG [-o OPTION,...]",
    .summary = "Make a LUN a block device, for mkfs and fsck, and print its name",
    .details = "The options are those of mount. The device is the whole LUN, unless partition= or\n"
               "uuid= chooses a part of it. The LUN cannot be mounted until it is detached.\n"
               "With device=NAME, in the options or in CONFIG, it has the stable name\n"
               "/dev/bass/NAME, for LUKS and LVM.\n"
               "\n"
               "Example:\n"
               "  device=$(bassctl attach iscsi://192.0.2.7/iqn.2016-10.com.example:data/1)\n"
               "  mkfs.ext4 \"$device\"\n"
               "  bassctl detach \"$device\"\n",
    .run = run,
};
