/*
 * Brings what a list of extents needs into a file's cache, many reads at a time, so that the reads
 * and writes that follow do not wait one by one. A write needs only the pages that it covers in
 * part. Nothing here changes the file or reports an error: the real transfer will meet it again.
 */
#pragma once

#include <stddef.h>

#include "common/extent.h"
#include "target/heartbeat.h"

struct prefetch {
    int fd;
    enum io_direction direction; /* of the transfers to come */
    const struct extent *extents;
    size_t count;
    struct heartbeat *heartbeat;
};

/* Asks the kernel to start the reads. It is cheap, but ZFS before 2.2, for one, ignores it. */
void prefetch_by_advice(const struct prefetch *prefetch);

/* Makes the reads in threads, and waits for them. It works anywhere, but costs a millisecond. */
void prefetch_by_threads(const struct prefetch *prefetch);
