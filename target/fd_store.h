/* What the stores on a file and on a block device share. It is the first member of each. */
#pragma once

#include "target/heartbeat.h"
#include "target/store.h"

struct fd_store {
    struct store store;
    int fd;
    struct heartbeat *heartbeat;
    uint64_t log_window_end_us;
    unsigned errors_in_window;
};

int fd_store_sync(struct store *store);
uint64_t fd_store_size(struct store *store);

/* Logs where a read or write has failed with `result`, a negative errno. */
void fd_store_log_failure(struct fd_store *store, const struct io_failure *failure, int result);
