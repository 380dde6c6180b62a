#pragma once

#include <stdint.h>

/* A stretch of a file or device, and the memory that it is read into or written from. */
struct extent {
    uint64_t offset;
    uint32_t length;
    uint8_t *data;
};

static inline uint64_t extent_end(const struct extent *extent)
{
    return extent->offset + extent->length;
}

enum io_direction {
    IO_READ,
    IO_WRITE,
};

/* Where a list of extents first failed. */
struct io_failure {
    enum io_direction direction;
    uint64_t offset;
    uint32_t length;
};
