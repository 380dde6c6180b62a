#include "agent/files/shared_sync.h"

#include <assert.h>

#include "common/lock.h"

struct sync_waiter {
    struct sync_waiter *next;
    bool data_only, is_served;
    int result;
};

void shared_sync_init(struct shared_sync *shared)
{
    *shared = (struct shared_sync){0};
    pthread_mutex_init(&shared->lock, NULL);
    pthread_cond_init(&shared->ended, NULL);
}

void shared_sync_clear(struct shared_sync *shared)
{
    assert(!shared->is_running && !shared->waiters);
    pthread_cond_destroy(&shared->ended);
    pthread_mutex_destroy(&shared->lock);
}

int shared_sync_run(struct shared_sync *shared, bool data_only,
                    int (*sync)(void *context, bool data_only), void *context, bool *was_shared)
{
    LOCKED(&shared->lock);
    struct sync_waiter self = {.next = shared->waiters, .data_only = data_only};
    shared->waiters = &self;
    while (shared->is_running && !self.is_served)
        pthread_cond_wait(&shared->ended, &shared->lock);
    *was_shared = self.is_served;
    if (self.is_served)
        return self.result;

    struct sync_waiter *group = shared->waiters;
    shared->waiters = NULL;
    shared->is_running = true;
    for (const struct sync_waiter *waiter = group; waiter; waiter = waiter->next)
        data_only &= waiter->data_only;
    pthread_mutex_unlock(&shared->lock);
    int result = sync(context, data_only);
    pthread_mutex_lock(&shared->lock);

    for (struct sync_waiter *waiter = group; waiter; waiter = waiter->next) {
        waiter->result = result;
        waiter->is_served = true;
    }
    shared->is_running = false;
    pthread_cond_broadcast(&shared->ended);
    return result;
}
