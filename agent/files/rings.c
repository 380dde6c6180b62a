#include "agent/files/rings.h"

#include <assert.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "agent/files/backlog.h"
#include "agent/files/robust_futexes.h"
#include "common/lock.h"
#include "common/util.h"

/* Of the memory for held writes, and of that share for one user. */
#define SHARE_OF_MEMORY 4
#define SHARE_OF_USER 2

/* Long enough to spread the cost of opening a window over hundreds of writes. */
#define MAX_WINDOW_US (10 * US_PER_MS)

struct rings {
    struct backlog *backlog;
    struct stats *stats;
    uint64_t max_rings, window_us;

    pthread_t closer;
    sem_t closer_has_started, closer_call;
    _Atomic bool closer_is_called, stopping;

    pthread_mutex_t lock; /* guards the rest */
    GHashTable *users;    /* of each attached ring */
    struct robust_futexes futexes;
};

static void *run_closer(void *argument)
{
    struct rings *rings = argument;
    pthread_setname_np(pthread_self(), "bass-rings");
    if (robust_futexes_init(&rings->futexes) < 0)
        rings->max_rings = 0;
    sem_post(&rings->closer_has_started);
    while (!rings->stopping) {
        sem_wait(&rings->closer_call);
        g_usleep(rings->window_us);
        /* First, so that a window which this round misses calls for another. */
        rings->closer_is_called = false;
        rings_close_all(rings);
    }
    return NULL;
}

static void free_rings(struct rings *rings)
{
    g_hash_table_destroy(rings->users);
    pthread_mutex_destroy(&rings->lock);
    sem_destroy(&rings->closer_has_started);
    sem_destroy(&rings->closer_call);
    g_free(rings);
}

int rings_start(const struct flusher_config *config, struct flusher *flusher,
                struct rings **started)
{
    struct rings *rings = g_new0(struct rings, 1);
    rings->backlog = flusher_backlog(flusher);
    rings->stats = config->stats;
    rings->max_rings = MIN(config->memory_bytes / SHARE_OF_MEMORY / RING_BYTES, MAX_ROBUST_FUTEXES);
    rings->window_us = CLAMP(config->max_age_us / 16, US_PER_MS, MAX_WINDOW_US);
    rings->users = g_hash_table_new(NULL, NULL);
    sem_init(&rings->closer_has_started, 0, 0);
    sem_init(&rings->closer_call, 0, 0);
    pthread_mutex_init(&rings->lock, NULL);
    int failure = pthread_create(&rings->closer, NULL, run_closer, rings);
    if (failure) {
        free_rings(rings);
        return -failure;
    }
    while (sem_wait(&rings->closer_has_started) < 0)
        continue;
    *started = rings;
    return 0;
}

void rings_stop(struct rings *rings)
{
    if (!rings)
        return;
    rings->stopping = true;
    sem_post(&rings->closer_call);
    pthread_join(rings->closer, NULL);
    assert(g_hash_table_size(rings->users) == 0);
    free_rings(rings);
}

/* Called with the lock. */
static const char *find_limit(struct rings *rings, const struct ring *replaced, uid_t user)
{
    uint64_t all = 0, own = 0;
    GHashTableIter each;
    g_hash_table_iter_init(&each, rings->users);
    for (void *ring, *owner; g_hash_table_iter_next(&each, &ring, &owner);) {
        all += ring != replaced;
        own += ring != replaced && GPOINTER_TO_UINT(owner) == user;
    }
    if (own >= rings->max_rings / SHARE_OF_USER)
        return "its user has as many rings as memory= allows";
    return all >= rings->max_rings ? "the mount has as many rings as memory= allows" : NULL;
}

const char *rings_find_limit(struct rings *rings, const struct ring *ring, uid_t user)
{
    LOCKED(&rings->lock);
    return find_limit(rings, ring, user);
}

/* Called with the lock. */
static void count_memory(struct rings *rings)
{
    uint64_t bytes = (uint64_t)g_hash_table_size(rings->users) * RING_BYTES;
    backlog_set_aside(rings->backlog, bytes);
    stats_set(&rings->stats->ring_bytes, bytes);
}

uint64_t rings_attach(struct rings *rings, struct ring *ring, int memory_fd, uid_t user)
{
    LOCKED(&rings->lock);
    const char *limit = find_limit(rings, ring, user);
    struct ring_memory *memory = limit ? NULL : robust_futexes_map(&rings->futexes, memory_fd);
    if (!memory) {
        ring_note_refusal(ring, limit ?: "bassd cannot map the program's memory");
        return 0;
    }
    if (!g_hash_table_insert(rings->users, ring, GUINT_TO_POINTER(user)))
        robust_futexes_unmap(&rings->futexes, ring_detach(ring));
    count_memory(rings);
    return ring_attach(ring, memory);
}

void rings_detach(struct rings *rings, struct ring *ring)
{
    LOCKED(&rings->lock);
    if (g_hash_table_remove(rings->users, ring))
        robust_futexes_unmap(&rings->futexes, ring_detach(ring));
    count_memory(rings);
}

void rings_open(struct rings *rings, struct ring *ring)
{
    if (ring_open(ring) && !atomic_exchange(&rings->closer_is_called, true))
        sem_post(&rings->closer_call);
}

static void close_ring(void *ring, void *user, void *unused)
{
    (void)user, (void)unused;
    ring_close(ring);
}

void rings_close_all(struct rings *rings)
{
    LOCKED(&rings->lock);
    g_hash_table_foreach(rings->users, close_ring, NULL);
}

static void revoke_ring(void *ring, void *user, void *reason)
{
    (void)user;
    ring_revoke(ring, reason);
}

void rings_revoke_all(struct rings *rings, const char *reason)
{
    LOCKED(&rings->lock);
    g_hash_table_foreach(rings->users, revoke_ring, (void *)reason);
}
