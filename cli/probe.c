#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "agent/config/values.h"
#include "cli/arguments.h"
#include "cli/probe_report.h"
#include "cli/waiting.h"
#include "common/page_size.h"
#include "common/text.h"
#include "common/util.h"

#define DEFAULT_DURATION_US (60 * US_PER_SECOND)
#define PROGRESS_INTERVAL_US (250 * US_PER_MS)
#define SMALLEST_CACHE_BYTES MIB
#define LARGEST_CACHE_BYTES (64 * MIB * MIB)
#define CLEAR_LINE "\r\033[K"

static void show_progress(const struct watch *watch, uint64_t left_us)
{
    struct probe_totals totals;
    watch_peek(watch, &totals);
    fprintf(stderr, CLEAR_LINE "%.0f s left: %llu writes, %llu partial, %llu blocked",
            (double)left_us / US_PER_SECOND, totals.all.writes, totals.all.partial_writes,
            totals.all.blocked_writes);
}

/* True if one of the signals cut it short. */
static bool wait_for_end(struct watch *watch, uint64_t duration_us, const sigset_t *signals)
{
    bool on_terminal = isatty(STDERR_FILENO), interrupted = false;
    uint64_t started_us = now_us();
    for (uint64_t spent_us = 0; spent_us < duration_us && !interrupted;
         spent_us = now_us() - started_us) {
        watch_collect(watch);
        if (on_terminal)
            show_progress(watch, duration_us - spent_us);
        struct timespec step = {.tv_nsec =
                                    MIN(duration_us - spent_us, PROGRESS_INTERVAL_US) * 1000};
        interrupted = sigtimedwait(signals, NULL, &step) > 0;
    }
    if (on_terminal)
        fputs(CLEAR_LINE, stderr);
    return interrupted;
}

static int observe(const char *path, uint64_t duration_us, uint64_t cache_bytes,
                   struct probe_report *result, struct error *error)
{
    struct watch *watch;
    int code = page_size_check(error) ?: watched_mount_find(path, &result->mount, error);
    if (code == 0)
        code = watch_start(&result->mount, cache_bytes, &watch, error);
    if (code != 0)
        return code;

    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    char shown[PATH_MAX];
    text_make_printable(shown, sizeof shown, result->mount.path);
    waiting_end();
    fprintf(stderr, "Watching %s for %g s. Ctrl-C reports sooner.\n", shown,
            (double)duration_us / US_PER_SECOND);
    result->interrupted = wait_for_end(watch, duration_us, &signals);
    watch_finish(watch, &result->observation);
    return 0;
}

static int run_probe(int argc, char **argv)
{
    gboolean json = false;
    g_autofree char *duration = NULL;
    g_autofree char *cache_size = NULL;
    const GOptionEntry flags[] = {
        {"duration", 0, 0, G_OPTION_ARG_FILENAME, &duration, NULL, NULL},
        {"cache-size", 0, 0, G_OPTION_ARG_FILENAME, &cache_size, NULL, NULL},
        {"json", 0, 0, G_OPTION_ARG_NONE, &json, NULL, NULL},
        {0},
    };
    if (!parse_arguments(&probe_command, flags, 1, 1, &argc, argv))
        return EXIT_USAGE;
    uint64_t duration_us = DEFAULT_DURATION_US;
    if (duration && (!parse_duration_us(duration, &duration_us) || duration_us == 0))
        return usage_error(&probe_command, "--duration takes a time such as 30 or 5min, not '%s'",
                           duration);
    uint64_t cache_bytes = 0;
    if (cache_size && (!parse_size(cache_size, &cache_bytes) ||
                       cache_bytes < SMALLEST_CACHE_BYTES || cache_bytes > LARGEST_CACHE_BYTES))
        return usage_error(&probe_command,
                           "--cache-size takes a size from 1M to 64T, such as 20G, not '%s'",
                           cache_size);

    struct probe_report result;
    struct error error;
    if (observe(argv[1], duration_us, cache_bytes, &result, &error) != 0)
        return report(&error);
    verdict_reach(&result.observation, &result.verdict);
    if (json)
        probe_print_json(&result);
    else
        probe_print_text(&result);
    observation_clear(&result.observation);
    return EXIT_SUCCESS;
}

const struct command probe_command = {
    .name = "probe",
    .arguments = "PATH [--duration SECONDS] [--cache-size SIZE] [--json]",
    .summary = "Watch an ext4, XFS or BASS mount, and advise on options",
    .details = "Watches the whole file system that holds PATH with eBPF, and changes nothing.\n"
               "Shows where programs wait, whether BASS helps, and which options to mount with.\n"
               "Names the programs that 'bassctl run' would speed up, if there are any.\n"
               "Run it as root, under the usual load. Ctrl-C reports what it has seen so far.\n"
               "\n"
               "  --duration SECONDS  how long to watch (default 60)\n"
               "  --cache-size SIZE   also estimate what a read cache of this size would save\n"
               "  --json              print the report as JSON\n"
               "\n"
               "Example:\n"
               "  bassctl probe /var/lib/graphite --duration 5min\n",
    .run = run_probe,
};
