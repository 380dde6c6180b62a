#include "agent/files/sync_priority.h"

#include <assert.h>

#include "common/lock.h"
#include "common/log.h"
#include "common/util.h"

/* Long enough for the volume's queue, which is half a second, and for a sync's own flushes. */
#define MAX_YIELD_US US_PER_SECOND

struct sync_priority {
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t sync_ended;
    uint64_t begun, ended;
    uint64_t next_yield_us;
};

struct sync_priority *sync_priority_new(void)
{
    struct sync_priority *priority = g_new0(struct sync_priority, 1);
    pthread_mutex_init(&priority->lock, NULL);
    monotonic_cond_init(&priority->sync_ended);
    return priority;
}

void sync_priority_free(struct sync_priority *priority)
{
    assert(priority->begun == priority->ended);
    g_free(priority);
}

void sync_priority_begin(struct sync_priority *priority)
{
    LOCKED(&priority->lock);
    priority->begun++;
}

void sync_priority_end(struct sync_priority *priority)
{
    LOCKED(&priority->lock);
    priority->ended++;
    pthread_cond_broadcast(&priority->sync_ended);
}

/* Later syncs are not waited for, and a fifth of the time is the drains' own: they cannot starve.
 */
void sync_priority_yield(struct sync_priority *priority)
{
    LOCKED(&priority->lock);
    uint64_t started_us = now_us(), awaited = priority->begun;
    if (started_us < priority->next_yield_us || priority->ended == awaited)
        return;
    while (priority->ended < awaited &&
           monotonic_cond_wait(&priority->sync_ended, &priority->lock, started_us + MAX_YIELD_US))
        continue;
    uint64_t now = now_us();
    priority->next_yield_us = MAX(priority->next_yield_us, now + (now - started_us) / 4);
    log_debug("files: a drain let syncs go first for %ju us", (uintmax_t)(now - started_us));
}
