/* The two forms of the report of `bassctl probe`, on standard output. */
#pragma once

#include "agent/probe/verdict.h"
#include "agent/probe/watch.h"

/* How many files, and how many programs, a report lists. */
#define PROBE_TOP_SUBJECTS 10

struct probe_report {
    struct watched_mount mount;
    struct observation observation;
    struct probe_verdict verdict;
    bool interrupted;
};

void probe_print_text(const struct probe_report *report);
void probe_print_json(const struct probe_report *report);
