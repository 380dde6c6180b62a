/* Many direct reads or writes in flight at once, through Linux AIO. */
#pragma once

#include <stddef.h>

#include "common/extent.h"

#define ASYNC_IO_DEPTH 128

/* For one thread at a time. The kernel is slow to make and to destroy one, so keep it. */
struct async_io;

/* `on_progress` may be NULL. It is called whenever some transfers have finished. */
int async_io_new(void (*on_progress)(void *context), void *context, struct async_io **io);
void async_io_free(struct async_io *io);

/*
 * Transfers extents that are aligned as O_DIRECT asks, in any order, and returns only when none is
 * in flight. After an error no more reads are started, but the other writes are still made.
 *
 * Returns the first error, and sets `failure` with it. -EOPNOTSUPP means that the kernel refused
 * a transfer or cut it short, which says nothing against the storage.
 */
int async_io_run(struct async_io *io, int fd, enum io_direction direction,
                 const struct extent *extents, size_t count, struct io_failure *failure);
