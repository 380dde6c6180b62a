/*
 * Which path a mount may start by. The source says which LUN is meant. Another portal stands in
 * for it if an earlier mount has seen that it leads there, or, for the very first mount, if the
 * source is out of service and no portal disagrees. A dead mount's reservation outweighs all that.
 * No I/O.
 */
#pragma once

#include "agent/transport/iscsi/lookout.h"
#include "agent/transport/iscsi/path_record.h"

struct first_path_evidence {
    unsigned count;
    struct sighting sightings[PATHS_MOST]; /* unchecked while a look is under way */
    struct path_record record;
    uint64_t dead_keys[2]; /* of this host's last mount, if it did not end cleanly; or 0 */
    bool is_hurried;       /* a better path has had its time to answer */
};

enum first_path_verdict {
    FIRST_PATH_CHOSEN,
    FIRST_PATH_UNDECIDED,     /* until more looks have ended, or it is hurried */
    FIRST_PATH_IN_TRANSITION, /* look again */
    FIRST_PATH_NONE,
};

struct first_path {
    enum first_path_verdict verdict;
    unsigned path;
    bool witnesses[PATHS_MOST]; /* each must show the reservation that is then taken by `path` */
};

struct first_path first_path_choose(const struct first_path_evidence *evidence);

/* Why there is none: a few words on each portal. */
void first_path_explain(const struct first_path_evidence *evidence, const struct options *options,
                        struct error *error);
