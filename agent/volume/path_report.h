/* Telling the operator how each path is: in the status, and in the log. */
#pragma once

#include "agent/config/options.h"
#include "agent/volume/paths.h"
#include "common/stats.h"

struct path_report {
    const struct options *options;
    struct stats *stats;

    /* As last told. */
    unsigned active;
    struct error problems[PATHS_MOST];
    enum path_state logged[PATHS_MOST];
};

/* Tells of the first connection. */
struct path_report path_report_new(const struct options *options, struct stats *stats,
                                   const struct paths *paths, uint64_t now);

void report_paths(struct path_report *report, const struct paths *paths, uint64_t now);
