/* What the two kinds of store share. Each takes over its descriptor on success. */
#pragma once

#include "target/store.h"

struct fd_store {
    struct store store;
    int fd;
};

int fd_store_sync(struct store *store);
uint64_t fd_store_size(struct store *store);

struct store *file_store_new(int fd);
int device_store_new(int fd, struct store **store);
