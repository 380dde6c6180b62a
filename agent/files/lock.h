#pragma once

#include <glib.h>
#include <pthread.h>

/* Holds the mutex until the end of the scope. */
#define LOCKED(mutex)                           \
    pthread_mutex_t *G_PASTE(locked_, __LINE__) \
        __attribute__((cleanup(unlock_at_scope_end), unused)) = lock_for_scope(mutex)

static inline pthread_mutex_t *lock_for_scope(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

static inline void unlock_at_scope_end(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}
