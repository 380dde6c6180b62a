/*
 * What the absorbers and their flusher know of each other.
 * Locks nest in this order: absorber.io, absorber.lock, flusher.lock. absorber.flags_lock stands
 * alone.
 */
#pragma once

#include <time.h>

#include "agent/files/absorber.h"
#include "agent/files/lock.h"
#include "agent/files/routes.h"
#include "agent/files/space.h"

/* Files drained at once. Most of that time is spent waiting for the network. */
#define FLUSHER_THREADS 16

struct error_log {
    uint64_t count;
    int last;
};

struct absorber {
    struct flusher *flusher;
    void *owner;
    const int *fd;

    /*
     * Exclusive while ranges are on their way from `held` to the lower file, and shared for all
     * other lower I/O. So no read caches a page that is about to be patched, no block is freed
     * under a patch, and whoever shares it finds each byte in one place or the other. Holding a
     * write does not take it.
     */
    pthread_rwlock_t io;

    pthread_mutex_t flags_lock; /* so that the last look at chattr's flags is the one that counts */
    _Atomic bool synchronous;

    pthread_mutex_t lock; /* guards the next group, and is never held during I/O */
    _Atomic bool holding;
    bool dirty;    /* `held` or `mtime` has yet to reach the lower file; the owner is pinned */
    bool draining; /* the lower file's times are those of the drain */
    struct range_store held;
    uint64_t held_end; /* the least size that the file has, while dirty */
    uint64_t lower_size;
    uint64_t stream_start, stream_end; /* the last run of whole pages, not yet written back */
    struct timespec mtime;             /* while dirty */
    struct timespec ctime;             /* the latest that programs have been shown, or are due */
    struct timespec drained_ctime; /* what the last drain left below, which they are not shown */
    struct error_log errors;
    bool error_unreported;

    /* Under the flusher's lock. */
    GList age_link, due_link; /* `data` is set while in the queue */
    uint64_t dirty_since_us;
    bool has_thread;
    _Atomic bool due;
};

struct flusher {
    struct flusher_config config;
    struct routes routes;
    struct space space;
    _Atomic uint64_t held_bytes, held_ranges;
    _Atomic bool paused;
    _Atomic unsigned waiting_writers;

    pthread_mutex_t lock;
    pthread_cond_t work, room;
    GQueue by_age; /* every dirty file, oldest first */
    GQueue due;    /* those to drain whatever their age */
    bool watched;  /* a thread is waiting with a timer */
    bool active;   /* a file became dirty since that thread last looked */
    bool stopping;
    uint64_t closed_us; /* when a close last woke a thread */
    struct error_log errors;

    pthread_t threads[FLUSHER_THREADS];
    unsigned thread_count;
};

/* Called with the absorber's lock. flusher_admit() makes the file dirty, unless it says no. */
bool flusher_admit(struct absorber *absorber, size_t length);
void flusher_note_held(struct absorber *absorber);
void flusher_note_clean(struct absorber *absorber);
void flusher_note_closed(struct absorber *absorber);

/* Waits until a write of this length, to this file, is likely to be admitted. */
void flusher_wait_for_room(struct absorber *absorber, size_t length);
void flusher_wait_while_paused(struct flusher *flusher);

void flusher_account(struct flusher *flusher, int64_t bytes, int64_t ranges);

/* Says that everything that was held before `started_us` is drained. */
void flusher_note_pass(struct absorber *absorber, uint64_t started_us);

/* Called with the absorber's lock: a write or a truncation happens now. */
void absorber_touch(struct absorber *absorber);

static inline bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static inline bool later_time(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}
