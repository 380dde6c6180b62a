#include "agent/volume/pacer.h"

#include <glib.h>

#include "common/util.h"

/* What one spinning disk manages. A fast target is found out in a few round trips. */
#define START_RATE 200
#define MIN_RATE 32
#define MAX_FACTOR 4 /* by which one measurement changes the rate */

/* By then the target's cache has other things in it. */
#define FORGET_AFTER_US (10 * US_PER_SECOND)

/* A quicker measurement, or one of fewer patches, shows the round trip and not the disk. */
#define SLOW_US (250 * US_PER_MS)
#define MIN_PATCHES_TO_SLOW_DOWN 8

/*
 * A commit is up to three flushes in a row, and each may find a full backlog and a message ahead of
 * it. With these shares of a second, all three take under one.
 */
#define BACKLOGS_PER_SECOND 4
#define MESSAGES_PER_SECOND 16

/* More than a batch holds gains nothing, and would be a long wait if the next blocks are cold. */
#define MAX_BACKLOG 8192

struct pacer pacer_new(void)
{
    return (struct pacer){.rate = START_RATE};
}

uint64_t pacer_backlog(uint64_t rate)
{
    return MIN(rate / BACKLOGS_PER_SECOND, MAX_BACKLOG);
}

uint64_t pacer_message(uint64_t rate)
{
    return rate / MESSAGES_PER_SECOND;
}

static void adjust(struct pacer *pacer, uint64_t patches, uint64_t elapsed_us)
{
    uint64_t shown = patches * US_PER_SECOND / MAX(elapsed_us, 1);
    if (shown > pacer->rate)
        pacer->rate = MIN(shown, pacer->rate * MAX_FACTOR);
    else if (elapsed_us >= SLOW_US && patches >= MIN_PATCHES_TO_SLOW_DOWN)
        pacer->rate = MAX(MAX(shown, pacer->rate / MAX_FACTOR), MIN_RATE);
}

void pacer_observe(struct pacer *pacer, uint64_t in_flight, uint64_t stored, uint64_t now)
{
    uint64_t patches = stored - pacer->stored_before, elapsed_us = now - pacer->since_us;
    if (pacer->measuring) {
        bool enough = patches >= pacer_backlog(pacer->rate) || (patches && elapsed_us >= SLOW_US);
        if (in_flight > 0 && !enough)
            return;
        adjust(pacer, patches, elapsed_us);
    } else if (in_flight == 0) {
        if (elapsed_us >= FORGET_AFTER_US)
            pacer->rate = MIN(pacer->rate, START_RATE);
        return;
    }
    pacer->measuring = in_flight > 0;
    pacer->since_us = now;
    pacer->stored_before = stored;
}
