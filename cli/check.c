#include "cli/check.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/arguments.h"
#include "cli/features.h"
#include "cli/format.h"
#include "cli/launch.h"

static const char *failure_of(json_object *report, const char *name)
{
    json_object *feature = json_object_object_get(json_object_object_get(report, "features"), name);
    bool failed = strcmp(json_get_text(feature, "state"), "failed") == 0;
    return failed ? json_get_text(feature, "reason") : NULL;
}

char *check_find_obstacle(json_object *report)
{
    const char *holder = failure_of(report, "reservation");
    if (holder)
        return g_strdup_printf("the LUN is %s. If that host is dead, add takeover", holder);
    return g_strdup(failure_of(report, "absorb"));
}

static void print_findings(json_object *report, const char *obstacle)
{
    print_text(json_get_text(report, "source"));
    const char *type = json_get_text(report, "fs_type"), *uuid = json_get_text(report, "uuid");
    printf(": %s", *type ? type : "no known signature");
    if (json_get_number(report, "partition"))
        printf(" in partition %" PRIu64, json_get_number(report, "partition"));
    if (json_get_number(report, "size_bytes"))
        printf(", %s, %" PRIu64 "-byte sectors%s%s",
               format_bytes(json_get_number(report, "size_bytes")).text,
               json_get_number(report, "sector_size"), *uuid ? ", UUID " : "", uuid);
    putchar('\n');
    print_features(report);

    const char *mountpoint = json_get_text(report, "mountpoint");
    bool attaches = json_object_get_boolean(json_object_object_get(report, "attaches"));
    printf("It would%s %s", obstacle ? " not" : "",
           attaches      ? "be attached as "
           : *mountpoint ? "mount at "
                         : "mount");
    print_text(mountpoint);
    if (obstacle)
        printf(": %s", obstacle);
    puts(".");
}

static int run(int argc, char **argv)
{
    g_auto(GStrv) lists = NULL;
    gboolean json = FALSE;
    if (!parse_inquiry_arguments(&check_command, &argc, argv, &lists, &json))
        return EXIT_USAGE;
    struct invocation invocation = {0};
    *(argument_is_source(argv[1]) ? &invocation.source : &invocation.config_path) = argv[1];
    g_autoptr(json_object) report = NULL;
    int result = launch_daemon(invocation, lists, "--check", &report);
    if (result != 0)
        return result;

    g_autofree char *obstacle = check_find_obstacle(report);
    json_object_object_add(report, "mountable", json_object_new_boolean(!obstacle));
    if (json)
        puts(json_line(report));
    else
        print_findings(report, obstacle);
    return obstacle ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct command check_command = {
    .name = "check",
    .arguments = "SOURCE|CONFIG [-o OPTION,...] [--json]",
    .summary = "Tell whether a source would mount, and with which fast paths",
    .details = "It only reads, so it is safe while the source is mounted here or elsewhere.\n"
               "The exit status is 0 if it would mount.\n"
               "\n"
               "Examples:\n"
               "  bassctl check iscsi://192.0.2.7/iqn.2016-10.com.example:data/1\n"
               "  bassctl check /etc/bass/data.conf\n",
    .run = run,
};
