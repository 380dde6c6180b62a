/* Bytes at any alignment, on a descriptor with O_DIRECT, which moves only whole sectors. */
#pragma once

#include "common/async_io.h"

#define SECTOR_IO_MAX_SECTOR_SIZE 4096

struct sector_file {
    struct async_io *io;
    int fd;
    uint32_t sector_size;
};

/*
 * The extents are not empty, and may come in any order; where writes overlap, the later one wins.
 * A write first reads the sectors that it covers only in part, and no others. If one of those
 * cannot be read, nothing is written. The caller keeps other writers out of the sectors meanwhile.
 *
 * Errors are those of async_io_run().
 */
int sector_io_run(const struct sector_file *file, enum io_direction direction,
                  const struct extent *extents, size_t count, struct io_failure *failure);
