/* How far a run of requests has gone on from one to the next, which tells a stream. */
#pragma once

#include <stdint.h>

#include "common/util.h"

#define STREAM_MIN_LENGTH (8 * MIB)

struct streak {
    uint64_t end, length;
};

static inline uint64_t streak_extend(struct streak *streak, uint64_t offset, uint64_t length)
{
    streak->length = (offset == streak->end ? streak->length : 0) + length;
    streak->end = offset + length;
    return streak->length;
}

#define STREAKS 16

/* Several runs at once, as from several readers. */
struct streaks {
    struct streak each[STREAKS];
    uint64_t extended_at[STREAKS], clock;
};

static inline uint64_t streaks_extend(struct streaks *streaks, uint64_t offset, uint64_t length)
{
    unsigned chosen = 0;
    for (unsigned i = 1; i < STREAKS && streaks->each[chosen].end != offset; i++)
        if (streaks->each[i].end == offset ||
            streaks->extended_at[i] < streaks->extended_at[chosen])
            chosen = i;
    streaks->extended_at[chosen] = ++streaks->clock;
    return streak_extend(&streaks->each[chosen], offset, length);
}
