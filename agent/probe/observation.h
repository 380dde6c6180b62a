/* What the probe saw on one file system: plain data, for the verdict and the report. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "bpf/probe.h"

/*
 * A file, by its path below the mount point, or a program. The name is raw bytes. A directory's
 * path ends in a slash, and that of the mount point is empty.
 */
struct subject {
    char *name;
    struct activity counts;
};

/* Before the path of a file that is too deep, or that lies outside the mount. */
#define PARTIAL_PATH_PREFIX ".../"

/* The directories that a rename or a link joined, by their paths. NULL where that is unknown. */
struct move {
    char *ends[2];
};

/* A program and a file, by their names as subjects. A pair may be listed more than once. */
struct preload_use {
    char *program, *path;
    struct preload_counts counts;
};

enum mount_kind {
    MOUNT_PLAIN,
    MOUNT_BASS_LUN,
    MOUNT_BASS_DIRECTORY,
};

#define USUAL_CACHE_SIZES 6
#define MAX_CACHE_SIZES (USUAL_CACHE_SIZES + 1)

/* The reads that a cache would have served. */
struct cache_result {
    uint64_t size_bytes;
    bool is_asked; /* for, by the user */
    uint64_t hits, hit_bytes;
};

struct cache_results {
    uint64_t reads, read_bytes;                 /* all of the device's, readahead included */
    struct cache_result sizes[MAX_CACHE_SIZES]; /* the smallest first */
    unsigned count;
};

struct observation {
    enum mount_kind kind;
    char *subtree;    /* from the file system's root to the mount point, as a directory's path */
    bool misses_fuse; /* there is an overlay, but this kernel does not show its requests */
    uint64_t duration_us;
    struct probe_totals totals;
    /* Written, and still waiting for writeback at the end. */
    struct page_counts pending_partial;
    uint64_t pending_whole_bytes;
    struct cache_results caches;
    /* Of struct subject: those that blocked most come first, then those that wrote most. */
    GPtrArray *files;
    GPtrArray *directories; /* each with its own files, and without its subdirectories */
    GPtrArray *programs;
    GPtrArray *moves;        /* of struct move */
    GPtrArray *preload_uses; /* of struct preload_use */
};

void observation_clear(struct observation *observation);

/* Frees its elements. */
GPtrArray *subjects_new(void);

/* Takes `name`. */
void subjects_add(GPtrArray *subjects, char *name, const struct activity *counts);

/* Merges the subjects that have the same name, and sorts them. */
void subjects_rank(GPtrArray *subjects);

/* The subjects that wrote, in the same order. The array does not own them. */
GPtrArray *subjects_that_wrote(const GPtrArray *subjects);

/* The subjects that waited, the longest first. The array does not own them. */
GPtrArray *subjects_that_waited(const GPtrArray *subjects);

/* Frees its elements. */
GPtrArray *moves_new(void);

/* Takes both paths. */
void moves_add(GPtrArray *moves, char *from, char *to);

/* Frees its elements. */
GPtrArray *preload_uses_new(void);

/* Takes both names. */
void preload_uses_add(GPtrArray *uses, char *program, char *path,
                      const struct preload_counts *counts);

/* A file's path from the file system's root. A partial one stays as it is. The caller frees it. */
char *path_from_root(const struct observation *observation, const char *name);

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

static inline uint64_t less(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
}

static inline double share(double part, double whole)
{
    return whole > 0 ? part / whole : 0;
}
