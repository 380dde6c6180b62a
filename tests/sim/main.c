/* Runs the real volume and receiver against a simulated host. docs/testing.md says what it checks.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/faults.h"

#define REQUESTS_PER_RUN 300
#define MAX_UNANSWERED 32

/* Faults that are still under way pass within this, and so does the longest pause between tries. */
#define RECOVERY_US (60 * US_PER_SECOND)

/* X(counter): each must be met, or the runs have missed a part of the volume. */
#define PATHS(X)          \
    X(barriers)           \
    X(batches)            \
    X(compressed_batches) \
    X(hint_hits)          \
    X(hint_refusals)      \
    X(fingerprint_hits)   \
    X(twin_hits)          \
    X(skipped_searches)   \
    X(readahead_bytes)    \
    X(cache_errors)       \
    X(failovers)          \
    X(diff_hits) X(copy_hits) X(zero_hits) X(memory_waits) X(reconnects) X(replays) X(target_errors)

static struct {
#define X(counter) uint64_t counter;
    PATHS(X)
#undef X
    uint64_t runs, crash_states, lost_patches, cache_hit_bytes;
} totals;

static void simulate(uint32_t seed, bool trace)
{
    static struct run run;
    world_begin(seed, trace);
    run_begin(&run);
    unsigned faults = faults_choose(&run);
    uint32_t max_pause_us = 100 << random_below(14);

    for (int i = 0; i < REQUESTS_PER_RUN; i++) {
        if (run.workload.unanswered >= MAX_UNANSWERED || one_in(20))
            run_until_answered(&run);
        workload_submit_any(&run.workload);
        if (one_in(2))
            run_for(&run, random_scale(max_pause_us));
        if (one_in(3))
            faults_strike(&run, faults);
    }
    bool is_repaired = faults_repair(&run);
    run_for(&run, RECOVERY_US);
    /* This one is for the end to flush. */
    workload_submit_marker(&run.workload);
    run_end(&run, !is_repaired);

#define X(counter) totals.counter += run.stats.counter;
    PATHS(X)
#undef X
    totals.runs++;
    totals.cache_hit_bytes += run.stats.classes[CLASS_DATA].hit_bytes;
    totals.crash_states += run.crash_states;
    totals.lost_patches += run.workload.lost_patches;
}

int main(int argc, char **argv)
{
    gint64 seed = 1, runs = 0, crash_states = 10000;
    gboolean trace = false;
    const GOptionEntry entries[] = {
        {"seed", 0, 0, G_OPTION_ARG_INT64, &seed, "of the first run; each next adds 1", "N"},
        {"crash-states", 0, 0, G_OPTION_ARG_INT64, &crash_states, "run until so many are checked",
         "N"},
        {"runs", 0, 0, G_OPTION_ARG_INT64, &runs, "or make this many runs", "N"},
        {"trace", 0, 0, G_OPTION_ARG_NONE, &trace, "print the debug log", NULL},
        {0},
    };
    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_autoptr(GError) error = NULL;
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse(context, &argc, &argv, &error) || argc > 1) {
        fprintf(stderr, "simulate: %s\n", error ? error->message : "it takes only options");
        return 2;
    }

    /* So that a failed assertion does not cut the trace short. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (runs ? totals.runs < (uint64_t)runs : totals.crash_states < (uint64_t)crash_states)
        simulate(seed++, trace);

#define X(counter) printf(#counter " %" PRIu64 "\n", totals.counter);
    X(runs)
    X(crash_states)
    X(lost_patches)
    X(cache_hit_bytes)
    PATHS(X)
#undef X
    printf("digest %016" PRIx64 "\n", world_digest());
    return EXIT_SUCCESS;
}
