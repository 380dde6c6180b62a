#include "agent/files/flusher.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "agent/files/private.h"
#include "common/util.h"

/* A file that holds this much gains nothing more by waiting: it fills whole batches. */
#define FILE_DUE_MEMORY (1 * MIB)

/* Files that are closed in quick succession drain in groups, which share their wake-ups. */
#define CLOSE_BURST_US (20 * US_PER_MS)

#define MAX_TICK_US (50 * US_PER_MS)

static uint64_t memory_of(uint64_t bytes, uint64_t ranges)
{
    return bytes + ranges * RANGE_OVERHEAD;
}

static uint64_t memory_used(const struct flusher *flusher)
{
    return memory_of(flusher->held_bytes, flusher->held_ranges);
}

static bool has_memory_for(const struct flusher *flusher, size_t length)
{
    uint64_t used = memory_used(flusher);
    uint64_t needed = memory_of(length, length / RANGE_PAGE_SIZE + 2);
    return used == 0 || used + needed <= flusher->config.memory_bytes;
}

static bool is_half_full(const struct flusher *flusher)
{
    return memory_used(flusher) >= flusher->config.memory_bytes / 2;
}

/* The functions from here to the next rule are called with the flusher's lock. */

static bool has_place_for(const struct absorber *absorber)
{
    const struct flusher *flusher = absorber->flusher;
    return absorber->age_link.data || flusher->by_age.length < flusher->config.max_files;
}

static void publish_oldest(struct flusher *flusher)
{
    const struct absorber *oldest = g_queue_peek_head(&flusher->by_age);
    stats_set(&flusher->config.stats->oldest_held_us, oldest ? oldest->dirty_since_us : 0);
}

static void leave_queue(GQueue *queue, GList *link)
{
    if (link->data)
        g_queue_unlink(queue, link);
    link->data = NULL;
}

static void file_by_age(struct absorber *absorber, uint64_t since_us)
{
    GQueue *queue = &absorber->flusher->by_age;
    leave_queue(queue, &absorber->age_link);
    GList *older = queue->tail;
    while (older && ((struct absorber *)older->data)->dirty_since_us > since_us)
        older = older->prev;
    absorber->dirty_since_us = since_us;
    absorber->age_link.data = absorber;
    g_queue_insert_after_link(queue, older, &absorber->age_link);
    publish_oldest(absorber->flusher);
}

/* A file that has a thread is queued when that is done with it. */
static void queue_as_due(struct absorber *absorber)
{
    absorber->due = true;
    if (absorber->has_thread || absorber->due_link.data)
        return;
    absorber->due_link.data = absorber;
    g_queue_push_tail_link(&absorber->flusher->due, &absorber->due_link);
}

static void make_due(struct absorber *absorber)
{
    queue_as_due(absorber);
    pthread_cond_signal(&absorber->flusher->work);
}

static void make_all_due(struct flusher *flusher)
{
    for (GList *link = flusher->by_age.head; link; link = link->next)
        make_due(link->data);
}

static struct absorber *next_to_drain(struct flusher *flusher)
{
    if (flusher->due.head)
        return flusher->due.head->data;

    /* The last quarter of the time allowed is for the timer to fire and the drain to run. */
    uint64_t ripe_us = flusher->config.max_age_us / 4 * 3;
    bool pressed = flusher->waiting_writers > 0 || is_half_full(flusher);
    for (GList *link = flusher->by_age.head; link; link = link->next) {
        struct absorber *absorber = link->data;
        if (!absorber->has_thread)
            return pressed || now_us() - absorber->dirty_since_us >= ripe_us ? absorber : NULL;
    }
    return NULL;
}

static void drain_in_background(struct flusher *flusher, struct absorber *absorber)
{
    leave_queue(&flusher->due, &absorber->due_link);
    absorber->due = false;
    absorber->has_thread = true;
    flusher->config.pin(absorber->owner);
    /* This drain may take long: another thread has to see to the other files. */
    if (flusher->by_age.length > 1 && (!flusher->watched || next_to_drain(flusher)))
        pthread_cond_signal(&flusher->work);

    pthread_mutex_unlock(&flusher->lock);
    absorber_drain(absorber);
    pthread_mutex_lock(&flusher->lock);

    absorber->has_thread = false;
    if (absorber->due)
        make_due(absorber);
    pthread_mutex_unlock(&flusher->lock);
    flusher->config.unpin(absorber->owner);
    pthread_mutex_lock(&flusher->lock);
}

/*
 * One thread keeps time while anything is held, and for a tick longer: a program that syncs each
 * write then wakes nobody. An idle mount has no timer.
 */
static void watch(struct flusher *flusher)
{
    uint64_t now = now_us();
    uint64_t until = now + CLAMP(flusher->config.max_age_us / 8, US_PER_MS, MAX_TICK_US);
    struct timespec deadline = {(time_t)(until / US_PER_SECOND),
                                (long)(until % US_PER_SECOND * 1000)};
    flusher->watched = true;
    flusher->active = false;
    int woken = pthread_cond_timedwait(&flusher->work, &flusher->lock, &deadline);
    flusher->watched = false;
    if (woken != ETIMEDOUT || flusher->by_age.length == 0)
        return;

    /* Writes that were promised space take it before others do. */
    pthread_mutex_unlock(&flusher->lock);
    bool is_short = flusher_space_is_short(flusher);
    pthread_mutex_lock(&flusher->lock);
    if (is_short)
        make_all_due(flusher);
}

/* ---------------------------------------------------------------------------------------------- */

static void *run_thread(void *argument)
{
    struct flusher *flusher = argument;
    pthread_setname_np(pthread_self(), "bass-drain");
    LOCKED(&flusher->lock);
    while (!flusher->stopping) {
        struct absorber *absorber = next_to_drain(flusher);
        if (absorber)
            drain_in_background(flusher, absorber);
        else if (!flusher->watched && (flusher->active || flusher->by_age.length > 0))
            watch(flusher);
        else
            pthread_cond_wait(&flusher->work, &flusher->lock);
    }
    return NULL;
}

int flusher_start(const struct flusher_config *config, struct flusher **started)
{
    struct flusher *flusher = g_new0(struct flusher, 1);
    flusher->config = *config;
    flusher->routes = (struct routes){
        .volume = config->volume,
        .sectors = sector_writer_new(),
        .space = &flusher->space,
        .stats = config->stats,
        .lower_type = lower_type_of(config->lower_fd),
    };
    flusher->space.fd = config->lower_fd;

    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_mutex_init(&flusher->lock, NULL);
    pthread_cond_init(&flusher->work, &monotonic);
    pthread_cond_init(&flusher->room, NULL);

    for (; flusher->thread_count < FLUSHER_THREADS; flusher->thread_count++) {
        int failure =
            pthread_create(&flusher->threads[flusher->thread_count], NULL, run_thread, flusher);
        if (failure) {
            flusher_stop(flusher);
            return -failure;
        }
    }
    *started = flusher;
    return 0;
}

void flusher_stop(struct flusher *flusher)
{
    if (!flusher)
        return;
    pthread_mutex_lock(&flusher->lock);
    flusher->stopping = true;
    pthread_cond_broadcast(&flusher->work);
    pthread_mutex_unlock(&flusher->lock);
    for (unsigned i = 0; i < flusher->thread_count; i++)
        pthread_join(flusher->threads[i], NULL);
    sector_writer_free(flusher->routes.sectors);
    g_free(flusher);
}

bool flusher_admit(struct absorber *absorber, size_t length)
{
    struct flusher *flusher = absorber->flusher;
    if (flusher->paused || !has_memory_for(flusher, length))
        return false;
    if (absorber->dirty)
        return true;

    /* Asked again under the lock, so that the sync after a pause finds every file. */
    LOCKED(&flusher->lock);
    if (flusher->paused || !has_place_for(absorber))
        return false;
    absorber->dirty = true;
    flusher->config.pin(absorber->owner);
    file_by_age(absorber, now_us());
    flusher->active = true;
    if (!flusher->watched)
        pthread_cond_signal(&flusher->work);
    return true;
}

void flusher_note_closed(struct absorber *absorber)
{
    struct flusher *flusher = absorber->flusher;
    LOCKED(&flusher->lock);
    queue_as_due(absorber);
    uint64_t now = now_us();
    if (flusher->watched && now - flusher->closed_us < CLOSE_BURST_US)
        return;
    flusher->closed_us = now;
    pthread_cond_signal(&flusher->work);
}

void flusher_note_held(struct absorber *absorber)
{
    uint64_t memory = memory_of(absorber->held.bytes, absorber->held.count);
    if (absorber->due || (memory < FILE_DUE_MEMORY && !is_half_full(absorber->flusher)))
        return;
    LOCKED(&absorber->flusher->lock);
    make_due(absorber);
}

void flusher_note_clean(struct absorber *absorber)
{
    struct flusher *flusher = absorber->flusher;
    LOCKED(&flusher->lock);
    absorber->dirty = false;
    absorber->due = false;
    leave_queue(&flusher->by_age, &absorber->age_link);
    leave_queue(&flusher->due, &absorber->due_link);
    publish_oldest(flusher);
    pthread_cond_broadcast(&flusher->room);
}

void flusher_note_pass(struct absorber *absorber, uint64_t started_us)
{
    LOCKED(&absorber->flusher->lock);
    if (absorber->age_link.data && absorber->dirty_since_us < started_us)
        file_by_age(absorber, started_us);
}

void flusher_wait_for_room(struct absorber *absorber, size_t length)
{
    struct flusher *flusher = absorber->flusher;
    flusher_wait_while_paused(flusher);
    LOCKED(&flusher->lock);
    flusher->waiting_writers++;
    for (bool first = true; !has_memory_for(flusher, length) || !has_place_for(absorber);
         first = false) {
        stats_add(&flusher->config.stats->memory_waits, first);
        pthread_cond_signal(&flusher->work);
        pthread_cond_wait(&flusher->room, &flusher->lock);
    }
    flusher->waiting_writers--;
}

void flusher_wait_while_paused(struct flusher *flusher)
{
    if (!flusher->paused)
        return;
    LOCKED(&flusher->lock);
    while (flusher->paused)
        pthread_cond_wait(&flusher->room, &flusher->lock);
}

void flusher_set_paused(struct flusher *flusher, bool paused)
{
    LOCKED(&flusher->lock);
    flusher->paused = paused;
    pthread_cond_broadcast(&flusher->room);
}

void flusher_account(struct flusher *flusher, int64_t bytes, int64_t ranges)
{
    flusher->held_bytes += bytes;
    flusher->held_ranges += ranges;
    stats_add(&flusher->config.stats->held_bytes, bytes);
    if ((bytes < 0 || ranges < 0) && flusher->waiting_writers > 0) {
        LOCKED(&flusher->lock);
        pthread_cond_broadcast(&flusher->room);
    }
}

bool flusher_space_is_short(struct flusher *flusher)
{
    space_measure(&flusher->space, now_us());
    return flusher->held_ranges >= flusher->space.spare_blocks;
}

void flusher_note_error(struct flusher *flusher, int error)
{
    LOCKED(&flusher->lock);
    flusher->errors = (struct error_log){flusher->errors.count + 1, error};
}

int flusher_sync_lower(struct flusher *flusher, int fd, bool data_only)
{
    /* Needed after patches too: the extent that they went to may not be committed yet. */
    if ((data_only ? fdatasync(fd) : fsync(fd)) < 0)
        return -errno;
    return flusher->config.volume ? volume_flush(flusher->config.volume) : 0;
}

/* The threads start with the oldest files, and the caller meets them from the other end. */
static void drain_all(struct flusher *flusher)
{
    g_autoptr(GPtrArray) files = g_ptr_array_new();
    pthread_mutex_lock(&flusher->lock);
    for (GList *link = flusher->by_age.tail; link; link = link->prev) {
        flusher->config.pin(((struct absorber *)link->data)->owner);
        g_ptr_array_add(files, link->data);
    }
    if (files->len > 1)
        make_all_due(flusher);
    pthread_mutex_unlock(&flusher->lock);

    for (unsigned i = 0; i < files->len; i++) {
        struct absorber *absorber = files->pdata[i];
        absorber_drain(absorber);
        flusher->config.unpin(absorber->owner);
    }
}

void flusher_make_way(struct flusher *flusher, uint64_t bytes)
{
    space_measure(&flusher->space, now_us());
    space_charge(&flusher->space, bytes / RANGE_PAGE_SIZE + 1);
    if (flusher->held_ranges > 0 && flusher->held_ranges >= flusher->space.spare_blocks)
        drain_all(flusher);
}

int flusher_sync(struct flusher *flusher, _Atomic uint64_t *errors_seen)
{
    drain_all(flusher);
    int result = syncfs(flusher->config.lower_fd) < 0 ? -errno : 0;
    /* A clean XFS sends the device no flush, and knows nothing of patches. */
    if (flusher->config.volume) {
        int flushed = volume_flush(flusher->config.volume);
        result = result ?: flushed;
    }
    if (result < 0)
        flusher_note_error(flusher, result);

    LOCKED(&flusher->lock);
    bool missed = atomic_exchange(errors_seen, flusher->errors.count) != flusher->errors.count;
    return result ?: missed ? flusher->errors.last : 0;
}
