/* What the probe saw on one file system: plain data, for the verdict and the report. */
#pragma once

#include <glib.h>
#include <stdint.h>

#include "bpf/probe.h"

/* A file, by its path below the mount point, or a program. The name is raw bytes. */
struct subject {
    char *name;
    struct write_counts counts;
};

/* Before the path of a file that is too deep, or that lies outside the mount. */
#define PARTIAL_PATH_PREFIX ".../"

struct observation {
    uint64_t duration_us;
    struct probe_totals totals;
    /* Written, and still waiting for writeback at the end. */
    struct page_counts pending_partial;
    uint64_t pending_whole_bytes;
    /* Of struct subject: those that blocked most come first, then those that wrote most. */
    GPtrArray *files;
    GPtrArray *programs;
};

void observation_clear(struct observation *observation);

/* Frees its elements. */
GPtrArray *subjects_new(void);

/* Takes `name`. */
void subjects_add(GPtrArray *subjects, char *name, const struct write_counts *counts);

/* Merges the subjects that have the same name, and sorts them. */
void subjects_rank(GPtrArray *subjects);

/* Adds one structure of counters to another of the same type. */
void counters_add(void *sum, const void *more, size_t size);

uint64_t pages_written_back(const struct probe_totals *totals);

/* Of the bytes in the pages written back, the share that was dirty. Zero with none. */
double mean_dirty_share(const struct probe_totals *totals);

/* The upper bounds of the histograms' buckets. */
static inline uint64_t size_bucket_bytes(int bucket)
{
    return (uint64_t)SMALLEST_SIZE_BUCKET << bucket;
}

static inline uint64_t lifetime_bucket_ms(int bucket)
{
    uint64_t bound_ms = SHORTEST_LIFETIME_MS;
    while (bucket-- > 0)
        bound_ms *= 10;
    return bound_ms;
}

static inline double share(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}
