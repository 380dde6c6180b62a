/* Where the data LUN's bytes are kept. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* Bytes at any alignment, within the store. */
struct extent {
    uint64_t offset;
    uint32_t length;
    uint8_t *data;
};

/* Lists let a store work on many extents at once. Where they overlap, the later one wins. */
struct store {
    int (*read)(struct store *store, const struct extent *extents, size_t count);
    int (*write)(struct store *store, const struct extent *extents, size_t count);
    /* Also covers what the iSCSI target has written to the same file or device. */
    int (*sync)(struct store *store);
    /* Asked anew each time, since a volume can grow; 0 on failure. */
    uint64_t (*size)(struct store *store);
    void (*close)(struct store *store);
};

/* A regular file is used through the page cache, a block device with O_DIRECT. */
int store_open(const char *path, struct store **store, struct error *error);
