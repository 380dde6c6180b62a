/*
 * Group commit for one file: syncs that arrive while one runs are all served by the next. None is
 * served by one that began before it. Calls may come from any thread.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

struct shared_sync {
    pthread_mutex_t lock; /* guards the rest, and the waiters */
    pthread_cond_t ended;
    bool is_running;
    struct sync_waiter *waiters;
};

void shared_sync_init(struct shared_sync *shared);
void shared_sync_clear(struct shared_sync *shared);

/* Returns the result of a call of `sync`, by this thread or, with `*was_shared` set, by another. */
int shared_sync_run(struct shared_sync *shared, bool data_only,
                    int (*sync)(void *context, bool data_only), void *context, bool *was_shared);
