/* Takes writes out of memory that a program may change at any moment. No I/O and no locks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/ring.h"

/* Of one window. None of it is shared. */
struct ring_reader {
    const struct ring_memory *memory;
    uint64_t file_size;
    uint32_t position;
};

struct ring_write {
    uint64_t offset;
    size_t length;
    uint8_t data[RING_MAX_WRITE];
};

enum ring_reading {
    RING_READ_WRITE,
    RING_READ_END,
    RING_READ_DAMAGE,
};

/* The next of the writes that `word` says are committed. It lies within the file's size. */
enum ring_reading ring_reader_next(struct ring_reader *reader, uint64_t word,
                                   struct ring_write *write);
