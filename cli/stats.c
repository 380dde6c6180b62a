#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "agent/config/values.h"
#include "agent/control/client.h"
#include "agent/control/report.h"
#include "cli/arguments.h"
#include "cli/configured.h"
#include "cli/prometheus.h"
#include "cli/stats_table.h"
#include "cli/waiting.h"
#include "common/util.h"

#define LINES_PER_HEADING 20
#define INTERVAL_LEAST_US (10 * US_PER_MS)

struct view {
    gboolean json, prometheus, watch, files;
    uint64_t interval_us, count;
};

static int fetch(const char *mountpoint, bool files, json_object **stats, struct error *error)
{
    return control_call(mountpoint, files ? REQUEST_STATS_WITH_FILES : REQUEST_STATS,
                        now_us() + CONTROL_PATIENCE_US, stats, error);
}

/* As control_status(), except that a configured volume has a status even if it is not mounted. */
static int status_for_metrics(const char *mountpoint, GPtrArray *configured, json_object **status,
                              struct error *error)
{
    int result = control_status(mountpoint, status, error);
    if (result != -ENOENT ||
        !g_ptr_array_find_with_equal_func(configured, mountpoint, g_str_equal, NULL))
        return result;
    struct record record = {0};
    g_strlcpy(record.mountpoint, mountpoint, sizeof record.mountpoint);
    *status = report_status(&record, "unmounted", "it is configured, but not mounted");
    return 0;
}

static bool is_listed(json_object *mounts, const char *mountpoint)
{
    g_autoptr(json_object) name = json_text(mountpoint);
    for (size_t i = 0; i < json_count(mounts); i++)
        if (json_object_equal(
                name, json_object_object_get(json_object_array_get_idx(mounts, i), "mountpoint")))
            return true;
    return false;
}

/* A dead volume's record goes when its stale mount is cleared, which systemd does at once. */
static int list_for_metrics(const char *mountpoint, json_object **mounts, struct error *error)
{
    g_autoptr(GPtrArray) configured = configured_mountpoints(false);
    json_object *status;
    if (mountpoint) {
        *mounts = json_object_new_array();
        return status_for_metrics(mountpoint, configured, &status, error)
                   ?: json_object_array_add(*mounts, status);
    }
    int result = control_status_of_all(mounts, error);
    for (unsigned i = 0; result == 0 && i < configured->len; i++)
        if (!is_listed(*mounts, configured->pdata[i]) &&
            status_for_metrics(configured->pdata[i], configured, &status, error) == 0)
            json_object_array_add(*mounts, status);
    return result;
}

/* A dead mount is no error here: it is what the metrics are meant to show. */
static int show_metrics(const char *mountpoint)
{
    g_autoptr(json_object) mounts = NULL;
    struct error error;
    if (list_for_metrics(mountpoint, &mounts, &error) < 0)
        return report(&error);

    for (size_t i = 0; i < json_count(mounts); i++) {
        json_object *mount = json_object_array_get_idx(mounts, i), *stats;
        if (*json_get_text(mount, "version") &&
            fetch(mountpoint ?: json_get_text(mount, "mountpoint"), false, &stats, &error) == 0)
            json_object_object_add(mount, "stats", stats);
    }
    print_prometheus(mounts);
    return EXIT_SUCCESS;
}

static int show_once(const char *mountpoint, const struct view *view)
{
    g_autoptr(json_object) stats = NULL;
    struct error error;
    if (fetch(mountpoint, view->files, &stats, &error) < 0)
        return report(&error);
    if (view->json)
        puts(json_line(stats));
    else
        print_stats_table(stats);
    return EXIT_SUCCESS;
}

static int show_live(const char *mountpoint, const struct view *view)
{
    waiting_end();
    g_autoptr(json_object) earlier = NULL;
    uint64_t earlier_us = 0;
    for (uint64_t lines = 0;; g_usleep(view->interval_us)) {
        json_object *stats;
        struct error error;
        if (fetch(mountpoint, view->files, &stats, &error) < 0)
            return report(&error);
        uint64_t sampled_us = now_us();
        if (view->json) {
            puts(json_line(stats));
        } else if (earlier) {
            if (lines % LINES_PER_HEADING == 0 || view->files)
                print_rates_heading();
            print_rates(earlier, stats, sampled_us - earlier_us);
            print_open_files(stats);
        }
        lines += view->json || earlier;
        json_object_put(earlier);
        earlier = stats;
        earlier_us = sampled_us;
        if (fflush(stdout) != 0 || lines == view->count)
            return EXIT_SUCCESS;
    }
}

static int run(int argc, char **argv)
{
    struct view view = {.interval_us = US_PER_SECOND, .count = UINT64_MAX};
    g_autofree char *interval = NULL, *count = NULL;
    const GOptionEntry flags[] = {
        {"json", 0, 0, G_OPTION_ARG_NONE, &view.json, NULL, NULL},
        {"prometheus", 0, 0, G_OPTION_ARG_NONE, &view.prometheus, NULL, NULL},
        {"watch", 'w', 0, G_OPTION_ARG_NONE, &view.watch, NULL, NULL},
        {"files", 0, 0, G_OPTION_ARG_NONE, &view.files, NULL, NULL},
        {"interval", 0, 0, G_OPTION_ARG_FILENAME, &interval, NULL, NULL},
        {"count", 0, 0, G_OPTION_ARG_FILENAME, &count, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&stats_command, flags, 0, 1, &argc, argv))
        return EXIT_USAGE;
    view.watch |= interval || count;
    if (interval &&
        (!parse_duration_us(interval, &view.interval_us) || view.interval_us < INTERVAL_LEAST_US))
        return usage_error(&stats_command, "--interval must be 0.01 seconds or more");
    if (count && !parse_number(count, 1, UINT32_MAX, &view.count))
        return usage_error(&stats_command, "--count must be a number above zero");
    if (view.prometheus && (view.json || view.watch || view.files))
        return usage_error(&stats_command, "--prometheus goes with no other flag");
    if (argc == 1 && !view.prometheus)
        return usage_error(&stats_command, "too few arguments");

    g_autofree char *mountpoint = argc > 1 ? resolve_mount_argument(argv[1]) : NULL;
    if (view.prometheus)
        return show_metrics(mountpoint);
    return view.watch ? show_live(mountpoint, &view) : show_once(mountpoint, &view);
}

const struct command stats_command = {
    .name = "stats",
    .arguments = "MOUNTPOINT [--json|--prometheus] [--watch] [--files]",
    .summary = "Show bytes written and sent, waits avoided, held data and latencies",
    .details = "  --json              one object; with --watch, one a line\n"
               "  --prometheus        Prometheus's text format; if no mount is named, of all\n"
               "                        that are mounted, or configured in /etc/bass or fstab\n"
               "  --files             also each open file, with its mode and the reason\n"
               "  -w, --watch         a line of rates every second, until interrupted\n"
               "  --interval SECONDS  watch at another pace\n"
               "  --count N           watch for N lines\n"
               "\n"
               "Examples:\n"
               "  bassctl stats /srv/data --watch\n"
               "  bassctl stats --prometheus > bass.prom\n",
    .run = run,
};
