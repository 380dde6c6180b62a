/*
 * What this host has learned of a source's portals. A mount that starts has no reservation yet by
 * which to tell its LUN from a clone, so it goes by what earlier ones have seen.
 */
#pragma once

#include "agent/config/options.h"

enum portal_mark {
    MARK_NONE,
    MARK_OURS,    /* it has shown a mount's reservation */
    MARK_FOREIGN, /* it has lacked one that stood */
};

struct path_record {
    bool exists;
    uint64_t name_hash; /* of the LUN */
    enum portal_mark marks[PATHS_MOST];
};

/* Only of the portals that the options name. One that cannot be read counts as none. */
struct path_record path_record_load(const struct options *options);

/* Does nothing if it is stored already. A failure is only logged. */
void path_record_store(const struct options *options, const struct path_record *record);
