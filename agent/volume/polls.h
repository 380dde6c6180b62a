/* Asking the target whether the LUN is still ours: every second, and beside batches. */
#pragma once

#include "agent/volume/dispatch.h"

struct polls {
    struct dispatch *dispatch;

    struct job job;
};

void poll_when_due(struct polls *polls, uint64_t now, uint64_t *deadline_us);
void poll_before_batch(struct polls *polls, uint64_t now);

static inline bool poll_is_in_flight(const struct polls *polls)
{
    return polls->job.in_flight;
}
