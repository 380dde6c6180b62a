/* Telling the operator how the target is: the feature `target`, the log and the alerts' clocks. */
#pragma once

#include "agent/volume/health.h"
#include "common/stats.h"

struct health_report {
    struct stats *stats;
    const char *advice; /* the transport's */

    /* As last told. */
    enum health_verdict verdict;
    struct error reason;
    bool timed_out;
};

void report_health(struct health_report *report, const struct health *health,
                   const struct health_load *load);
void report_low_space(struct health_report *report, uint64_t now);
void report_size(struct health_report *report, uint64_t size, uint64_t offered_size);
