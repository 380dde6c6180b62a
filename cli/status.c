#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/control/client.h"
#include "agent/control/report.h"
#include "agent/mount/table.h"
#include "cli/arguments.h"
#include "cli/features.h"
#include "cli/format.h"
#include "common/util.h"

static void print_age(json_object *status, const char *key, const char *label, const char *before,
                      const char *after)
{
    if (json_object_get_double(json_object_object_get(status, key)) > 0)
        printf("  %-12s %s %s%s\n", label, before, format_age(status, key).text, after);
}

/* Each line only if it has something to say. */
static void print_waits(json_object *status)
{
    json_object *reads = json_object_object_get(status, "read_latency");
    if (json_get_number(reads, "count"))
        printf("  %-12s half within %s, 99%% within %s\n", "reads",
               format_duration(json_get_number(reads, "p50_us")).text,
               format_duration(json_get_number(reads, "p99_us")).text);
    print_age(status, "oldest_command_seconds", "commands", "the oldest has waited", "");
    print_age(status, "frozen_seconds", "frozen", "for", "");
    print_age(status, "thin_warning_seconds", "thin pool", "last warned", " ago");
}

static void print_path(json_object *path)
{
    printf("  %-12s ", "path");
    print_text(json_get_text(path, "portal"));
    printf(" %s", json_get_text(path, "state"));
    json_object *optimized = json_object_object_get(path, "optimized");
    if (optimized)
        fputs(json_object_get_boolean(optimized) ? ", optimised" : ", not optimised", stdout);
    uint64_t failures = json_get_number(path, "failures");
    if (failures)
        printf(", %" PRIu64 " failure%s", failures, failures == 1 ? "" : "s");
    const char *reason = json_get_text(path, "reason");
    fputs(*reason ? ": " : "", stdout);
    print_text(reason);
    putchar('\n');
}

/* Of a lone path, the source and the feature `target` say all. */
static void print_paths(json_object *status)
{
    json_object *paths = json_object_object_get(status, "paths");
    for (size_t i = 0; json_count(paths) > 1 && i < json_count(paths); i++)
        print_path(json_object_array_get_idx(paths, i));
}

static void print_status(json_object *status)
{
    const char *reason = json_get_text(status, "reason");
    print_text(json_get_text(status, "mountpoint"));
    printf(": %s%s", json_get_text(status, "state"), *reason ? ": " : "");
    print_text(reason);
    printf("\n  %-12s ", "source");
    print_text(json_get_text(status, "source"));

    const char *details[] = {
        json_get_text(status, "fs_type"),
        json_get_text(status, "device"),
        json_object_get_boolean(json_object_object_get(status, "read_only")) ? "read-only" : "",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(details); i++)
        if (*details[i])
            printf(", %s", details[i]);
    putchar('\n');

    print_paths(status);

    json_object *pids = json_object_object_get(status, "pids");
    if (json_count(pids)) {
        printf("  %-12s pid", "bassd");
        for (size_t i = 0; i < json_count(pids); i++)
            printf("%s %d", i ? " and" : "",
                   json_object_get_int(json_object_array_get_idx(pids, i)));
        uint64_t uptime = json_get_number(status, "uptime_seconds");
        if (uptime)
            printf(", up %s", format_duration(uptime * US_PER_SECOND).text);
        putchar('\n');
    }
    print_waits(status);
    print_features(status);
}

static int show_one(const char *path, bool json)
{
    g_autofree char *mountpoint = path_resolve(path);
    g_autoptr(json_object) status = NULL;
    struct error error;
    if (control_status(mountpoint, &status, &error) < 0)
        return report(&error);
    if (json)
        puts(json_line(status));
    else
        print_status(status);
    return state_is_healthy(json_get_text(status, "state")) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int show_all(bool json)
{
    g_autoptr(json_object) mounts = NULL;
    struct error error;
    if (control_status_of_all(&mounts, &error) < 0)
        return report(&error);

    bool healthy = true;
    for (size_t i = 0; i < json_count(mounts); i++) {
        json_object *status = json_object_array_get_idx(mounts, i);
        healthy &= state_is_healthy(json_get_text(status, "state"));
        if (!json) {
            fputs(i ? "\n" : "", stdout);
            print_status(status);
        }
    }
    if (json)
        printf("{\"mounts\":%s}\n", json_line(mounts));
    else if (json_count(mounts) == 0)
        puts("No BASS mounts.");
    return healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(int argc, char **argv)
{
    gboolean json = FALSE;
    const GOptionEntry flags[] = {{"json", 0, 0, G_OPTION_ARG_NONE, &json, NULL, NULL}, {0}};
    if (!parse_arguments(&status_command, flags, 0, 1, &argc, argv))
        return EXIT_USAGE;
    return argc > 1 ? show_one(argv[1], json) : show_all(json);
}

const struct command status_command = {
    .name = "status",
    .arguments = "[MOUNTPOINT] [--json]",
    .summary = "Show the state of one mount or of all, and each fast path with its reason",
    .details =
        "It does no I/O on the mount, so it cannot hang. The exit status is 0 if every mount\n"
        "shown is ok or frozen, and 1 if one is degraded, starting, stopping, unresponsive\n"
        "or dead.\n"
        "\n"
        "Examples:\n"
        "  bassctl status\n"
        "  bassctl status /srv/data --json\n",
    .run = run,
};
