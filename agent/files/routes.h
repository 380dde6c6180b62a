/* Writes held ranges to the lower file, each page by the cheapest route that is safe for it. */
#pragma once

#include "agent/files/losses.h"
#include "agent/files/ranges.h"
#include "agent/files/sectors.h"
#include "agent/files/space.h"
#include "agent/files/stoppage.h"
#include "agent/volume/client.h"
#include "common/stats.h"

/* Enough to fill the network, and few enough that a reader of the file soon gets its turn. */
#define ROUTES_MAX_RANGES 512
#define ROUTES_MAX_BYTES ((uint64_t)256 * 1024)

struct routes {
    struct volume_client *volume; /* NULL over a directory */
    struct sector_writer *sectors;
    struct losses *losses;
    struct space *space;
    struct stoppage *stoppage;
    struct stats *stats;
    bool needs_leases; /* see lease.h */
};

struct plan_summary {
    bool has_overwrites;
    bool has_small_patches; /* of less than a block */
    uint64_t waits_avoided;
};

/*
 * Takes ascending ranges. Until it returns, nothing else may bring the file's pages into the cache
 * or free, move or share its blocks. Tries them all and returns the first error. Calls `planned`
 * before any goes down.
 */
int routes_write(const struct routes *routes, int fd, struct range *const *ranges, size_t count,
                 void (*planned)(void *context, struct plan_summary summary), void *context);

/* Makes all patches so far durable, or finds out that they are lost. */
int routes_flush(const struct routes *routes);
