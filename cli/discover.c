#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/arguments.h"
#include "cli/format.h"
#include "cli/launch.h"
#include "common/log.h"

static void start_line(const char *label)
{
    printf("\n  %-9s ", label);
}

static void print_region(json_object *region)
{
    if (json_get_number(region, "partition"))
        printf("partition %" PRIu64 ", %s: ", json_get_number(region, "partition"),
               format_bytes(json_get_number(region, "size_bytes")).text);
    const char *type = json_get_text(region, "type"), *uuid = json_get_text(region, "uuid");
    print_text(*type ? type : "no known signature");
    fputs(*uuid ? ", UUID " : "", stdout);
    print_text(uuid);
}

static void print_holder(json_object *holder)
{
    static const char *const phrases[][2] = {
        {"none", "nobody"},
        {"this_host", "a mount on this host"},
        {"dead_mount", "a mount on this host that has died"},
        {"other_host", "another host"},
        {"unknown", "unknown: the target does not say"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(phrases); i++)
        if (strcmp(json_get_text(holder, "state"), phrases[i][0]) == 0)
            fputs(phrases[i][1], stdout);
    const char *name = json_get_text(holder, "initiator_name"), *key = json_get_text(holder, "key");
    fputs(*name ? ", " : "", stdout);
    print_text(name);
    if (*key)
        printf(" (key %s)", key);
}

static void print_details(json_object *lun)
{
    start_line("size");
    printf("%s, %" PRIu64 "-byte sectors%s", format_bytes(json_get_number(lun, "size_bytes")).text,
           json_get_number(lun, "sector_size"),
           json_get_number(lun, "write_protected") ? ", write-protected" : "");
    json_object *contents = json_object_object_get(lun, "contents");
    for (size_t i = 0; i < json_count(contents); i++) {
        start_line(i ? "" : "contents");
        print_region(json_object_array_get_idx(contents, i));
    }
    start_line("mailbox");
    if (json_object_object_get(lun, "mailbox"))
        printf("LUN %" PRIu64, json_get_number(lun, "mailbox"));
    else
        fputs("none", stdout);
    start_line("held by");
    print_holder(json_object_object_get(lun, "holder"));
}

static void print_luns(json_object *luns)
{
    for (size_t i = 0; i < json_count(luns); i++) {
        json_object *lun = json_object_array_get_idx(luns, i);
        fputs(i ? "\n" : "", stdout);
        print_text(json_get_text(lun, "source"));
        if (json_get_number(lun, "size_bytes"))
            print_details(lun);
        if (*json_get_text(lun, "portal_options")) {
            start_line("portals");
            print_text(json_get_text(lun, "portal_options"));
        }
        if (*json_get_text(lun, "error")) {
            start_line("error");
            print_text(json_get_text(lun, "error"));
        }
        putchar('\n');
    }
}

static int run(int argc, char **argv)
{
    g_auto(GStrv) lists = NULL;
    gboolean json = FALSE;
    if (!parse_inquiry_arguments(&discover_command, &argc, argv, &lists, &json))
        return EXIT_USAGE;
    g_autoptr(json_object) report = NULL;
    int result = launch_daemon((struct invocation){.host = argv[1]}, lists, NULL, &report);
    if (result != 0)
        return result;

    json_object *luns = json_object_object_get(report, "luns");
    json_object *errors = json_object_object_get(report, "errors");
    if (json)
        puts(json_line(report));
    else
        print_luns(luns);
    for (size_t i = 0; i < json_count(errors); i++)
        log_error("%s", json_text_at(errors, i));
    if (json_count(luns) == 0 && json_count(errors) == 0)
        log_error("%s shows no LUN to %s: check its access lists", json_get_text(report, "portal"),
                  json_get_text(report, "initiator_name"));
    return json_count(luns) > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command discover_command = {
    .name = "discover",
    .arguments = "HOST[:PORT] [-o OPTION,...] [--json]",
    .summary = "List a storage host's LUNs as sources, with what each holds and who uses it",
    .details = "It only reads. Of mount's options, credentials= and initiator-name= matter here.\n"
               "If the host allows no discovery, give iscsi://HOST[:PORT]/IQN for one target.\n"
               "A target's other portals are shown as the options that add them to a mount.\n"
               "The exit status is 0 if it found a LUN.\n"
               "\n"
               "Example:\n"
               "  bassctl discover 192.0.2.7 -o credentials=/etc/bass/data.credentials\n",
    .run = run,
};
