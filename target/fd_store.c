#include "target/fd_store.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"

/* Enough to name several bad blocks, while an agent that keeps trying cannot flood the log. */
#define LOG_WINDOW_US (10 * US_PER_SECOND)
#define ERRORS_PER_WINDOW 10

static bool may_log_error(struct fd_store *store)
{
    if (now_us() >= store->log_window_end_us) {
        store->log_window_end_us = now_us() + LOG_WINDOW_US;
        store->errors_in_window = 0;
    }
    return ++store->errors_in_window <= ERRORS_PER_WINDOW || log_debug_enabled;
}

void fd_store_log_failure(struct fd_store *store, const struct io_failure *failure, int result)
{
    if (may_log_error(store))
        log_error("I/O on the volume failed: cannot %s %" PRIu32 " bytes at offset %" PRIu64 ": %s",
                  failure->direction == IO_WRITE ? "write" : "read", failure->length,
                  failure->offset, strerror(-result));
}

int fd_store_sync(struct store *base)
{
    struct fd_store *store = (struct fd_store *)base;
    heartbeat_set_syncing(store->heartbeat, true);
    int result = fdatasync(store->fd) < 0 ? -errno : 0;
    heartbeat_set_syncing(store->heartbeat, false);
    if (result < 0 && may_log_error(store))
        log_error("I/O on the volume failed: cannot sync: %s", strerror(-result));
    return result;
}

uint64_t fd_store_size(struct store *store)
{
    off_t size = lseek(((struct fd_store *)store)->fd, 0, SEEK_END);
    return size < 0 ? 0 : (uint64_t)size;
}
