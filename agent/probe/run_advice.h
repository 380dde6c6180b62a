/* Finds the programs that `bassctl run` would speed up. Does no I/O. */
#pragma once

#include "agent/probe/model.h"
#include "agent/probe/placement.h"

struct run_program {
    char name[PROBE_PROGRAM_NAME_SIZE + 1]; /* raw bytes */
    struct preload_counts counts;           /* of the files on which it would gain */
    bool gains_from_ring, gains_from_syncs;
    double saved_us;
};

struct run_advice {
    struct run_program programs[MAX_RUN_PROGRAMS]; /* those that gain most come first */
    unsigned count;
};

#define RUN_SENTENCE                                                              \
    "With that overlay, start these programs with 'bassctl run PROGRAM', unless " \
    "they are built for musl, as on Alpine: those would fail to start."

struct run_advice advise_run(const struct observation *observation,
                             const struct placement *placement);
