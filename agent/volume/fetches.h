/* Reads that only fill the cache. Each waits until the cache's disk has buffers for its blocks. */
#pragma once

#include "agent/volume/reads.h"

struct fetches {
    struct reads *reads;
    const struct disk_cache *disk;

    GQueue waiting; /* in order of arrival */
};

void fetches_submit(struct fetches *fetches, const struct request *request);

/* Passes on to `reads` those whose turn has come, or that have waited for long enough. */
void fetches_release(struct fetches *fetches, uint64_t now, uint64_t *deadline_us);
