/* How far a run of requests has gone on from one to the next, which tells a stream. */
#pragma once

#include <stdint.h>

struct streak {
    uint64_t end, length;
};

static inline uint64_t streak_extend(struct streak *streak, uint64_t offset, uint64_t length)
{
    streak->length = (offset == streak->end ? streak->length : 0) + length;
    streak->end = offset + length;
    return streak->length;
}
