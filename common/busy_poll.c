#include "common/busy_poll.h"

#include <sched.h>

#include "common/util.h"

/* Longer than any step of a request, and shorter than the scheduler's slice. */
#define LOST_SLICE_US 1000

/* So that lost slices cost a busy machine about 2% of the time. */
#define SUSPENSION_FACTOR 50

bool busy_poll_yield(struct busy_poll *busy_poll, uint64_t until_us)
{
    uint64_t before_us = now_us();
    if (before_us >= until_us || before_us < busy_poll->suspended_until_us)
        return false;
    sched_yield();
    uint64_t lost_us = now_us() - before_us;
    if (lost_us >= LOST_SLICE_US && lost_us < US_PER_SECOND)
        busy_poll->suspended_until_us = before_us + SUSPENSION_FACTOR * lost_us;
    return true;
}
