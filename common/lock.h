#pragma once

#include <errno.h>
#include <glib.h>
#include <pthread.h>
#include <stdbool.h>

#include "common/util.h"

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

static inline void monotonic_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &monotonic);
}

/* The deadline is on the clock of now_us(). Returns false once it has passed. */
static inline bool monotonic_cond_wait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                       uint64_t deadline_us)
{
    struct timespec deadline = {(time_t)(deadline_us / US_PER_SECOND),
                                (long)(deadline_us % US_PER_SECOND * 1000)};
    return pthread_cond_timedwait(condition, mutex, &deadline) != ETIMEDOUT;
}
