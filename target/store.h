/* Where the data LUN's bytes are kept. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"
#include "common/extent.h"

/*
 * Extents lie within the store, at any alignment, and are not empty. Lists let a store work on many
 * at once. Where writes overlap, the later one wins. A write that fails may have stored any of its
 * extents, but has changed nothing else, and nothing of it lands afterwards.
 */
struct store {
    int (*read)(struct store *store, const struct extent *extents, size_t count);
    int (*write)(struct store *store, const struct extent *extents, size_t count);
    /* Also covers what the iSCSI target has written to the same file or device. */
    int (*sync)(struct store *store);
    /* Asked anew each time, since a volume can grow; 0 on failure. */
    uint64_t (*size)(struct store *store);
    void (*close)(struct store *store);
};

struct heartbeat;

/*
 * A regular file is used through the page cache, a block device with O_DIRECT. The store notes its
 * progress with `heartbeat`, which must outlive it, and logs where its I/O fails.
 */
int store_open(const char *path, struct heartbeat *heartbeat, struct store **store,
               struct error *error);
