#include "agent/probe/run_advice.h"

#include <string.h>

/* The table does not own its keys or values. */
static GHashTable *index_by_name(const GPtrArray *subjects)
{
    GHashTable *index = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < subjects->len; i++) {
        struct subject *subject = subjects->pdata[i];
        g_hash_table_insert(index, subject->name, &subject->counts);
    }
    return index;
}

/* A file that was wholly cached is in passthrough, where a write is no request. */
static bool would_absorb(const struct activity *file)
{
    return file && file->blocked_writes + file->waits_avoided > 0;
}

/* Of struct preload_counts, by program. */
static GHashTable *sum_overlaid_uses(const struct observation *observation,
                                     const struct placement *placement)
{
    g_autoptr(GHashTable) files = index_by_name(observation->files);
    GHashTable *sums = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    for (unsigned i = 0; i < observation->preload_uses->len; i++) {
        const struct preload_use *use = observation->preload_uses->pdata[i];
        g_autofree char *path = path_from_root(observation, use->path);
        if (!placement_covers(placement, path))
            continue;
        struct preload_counts *sum = g_hash_table_lookup(sums, use->program);
        if (!sum) {
            sum = g_new0(struct preload_counts, 1);
            g_hash_table_insert(sums, use->program, sum);
        }
        sum->overlapping_syncs += use->counts.overlapping_syncs;
        if (would_absorb(g_hash_table_lookup(files, use->path))) {
            sum->ring_writes += use->counts.ring_writes;
            sum->ring_reads += use->counts.ring_reads;
        }
    }
    return sums;
}

/* What the program would spend on an overlay, without `bassctl run`. */
static double overlaid_time_us(const struct activity *program, double round_trip_us)
{
    uint64_t round_trips = less(program->cold_reads + program->read_back, program->serial_reads) +
                           program->syncs * ROUND_TRIPS_PER_MAILBOX_SYNC;
    return overlay_balance_of(program).fuse_requests * SMALL_REQUEST_US +
           round_trips * round_trip_us;
}

static bool saving_matters(double saved_us, double spent_us)
{
    return saved_us >= LEAST_ROUND_TRIPS * LEAST_ROUND_TRIP_US &&
           saved_us >= spent_us * LEAST_RUN_SHARE;
}

static struct run_program weigh_program(const struct subject *subject,
                                        const struct preload_counts *counts, double round_trip_us)
{
    double spent_us = overlaid_time_us(&subject->counts, round_trip_us);
    double ring_us = less(counts->ring_writes, counts->ring_reads) * SMALL_REQUEST_US;
    double syncs_us = counts->overlapping_syncs * round_trip_us;
    struct run_program program = {
        .counts = *counts,
        .gains_from_ring = saving_matters(ring_us, spent_us),
        .gains_from_syncs = saving_matters(syncs_us, spent_us),
        .saved_us = ring_us + syncs_us,
    };
    g_strlcpy(program.name, subject->name, sizeof program.name);
    return program;
}

static int compare_savings(const void *left, const void *right)
{
    const struct run_program *a = left, *b = right;
    if (a->saved_us != b->saved_us)
        return a->saved_us > b->saved_us ? -1 : 1;
    return strcmp(a->name, b->name);
}

struct run_advice advise_run(const struct observation *observation,
                             const struct placement *placement)
{
    g_autoptr(GHashTable) sums = sum_overlaid_uses(observation, placement);
    g_autoptr(GArray) gainers = g_array_new(false, false, sizeof(struct run_program));
    for (unsigned i = 0; i < observation->programs->len; i++) {
        const struct subject *subject = observation->programs->pdata[i];
        const struct preload_counts *counts = g_hash_table_lookup(sums, subject->name);
        if (!counts)
            continue;
        struct run_program program = weigh_program(subject, counts, round_trip_us(observation));
        if (program.gains_from_ring || program.gains_from_syncs)
            g_array_append_val(gainers, program);
    }
    g_array_sort(gainers, compare_savings);

    struct run_advice advice = {.count = MIN(gainers->len, MAX_RUN_PROGRAMS)};
    for (unsigned i = 0; i < advice.count; i++)
        advice.programs[i] = g_array_index(gainers, struct run_program, i);
    return advice;
}
