#include "agent/files/ring.h"

#include <assert.h>
#include <stdatomic.h>

#include "agent/files/backlog.h"
#include "agent/files/ranges.h"
#include "agent/files/ring_reader.h"
#include "common/lock.h"
#include "common/util.h"

/* An entry makes two ranges at most. */
#define MOST_RANGES (2 * RING_CAPACITY / RING_ALIGNMENT)
static_assert(MOST_RANGES <= BACKLOG_PROMISED_RANGES &&
                  MOST_RANGES * RANGE_OVERHEAD + RING_CAPACITY <= BUDGET_MAX_WRITE,
              "a promise covers any window");

enum ring_state {
    RING_DETACHED,
    RING_ATTACHED,
    RING_GRANTED,
    RING_OPEN,
};

struct ring {
    struct absorber *absorber;
    struct stats *stats;
    _Atomic(const char *) obstacle;
    _Atomic uint64_t writes;

    pthread_mutex_t lock; /* guards the rest */
    enum ring_state state;
    struct ring_memory *memory;
    uint64_t grant; /* the last one for this memory */
    uint32_t window;
    struct ring_reader reader;
};

struct ring *ring_new(struct absorber *absorber, struct stats *stats)
{
    struct ring *ring = g_new0(struct ring, 1);
    ring->absorber = absorber;
    ring->stats = stats;
    ring->obstacle = RING_NOT_ASKED_FOR;
    pthread_mutex_init(&ring->lock, NULL);
    return ring;
}

void ring_free(struct ring *ring)
{
    if (!ring)
        return;
    assert(ring->state == RING_DETACHED);
    pthread_mutex_destroy(&ring->lock);
    g_free(ring);
}

/* Called with the lock, as is every static function here. Returns false if the ring is damaged. */
static bool hold_writes(struct ring *ring, uint64_t word)
{
    struct ring_write write;
    enum ring_reading reading;
    uint64_t count = 0;
    for (; (reading = ring_reader_next(&ring->reader, word, &write)) == RING_READ_WRITE; count++)
        absorber_hold_promised(ring->absorber, write.data, write.length, write.offset);
    stats_add(&ring->writes, count);
    stats_add(&ring->stats->ring_writes, count);
    return reading == RING_READ_END;
}

static void end_grant(struct ring *ring, const char *reason)
{
    ring->memory->grant = 0;
    ring->state = RING_ATTACHED;
    ring->obstacle = reason;
}

/* One exchange, which a program cannot make fail: each commit comes before it or does not count. */
static void close_window(struct ring *ring)
{
    if (ring->state != RING_OPEN)
        return;
    bool is_intact = hold_writes(ring, atomic_exchange(&ring->memory->word, 0));
    absorber_end_promise(ring->absorber);
    ring->state = RING_GRANTED;
    if (is_intact)
        return;
    absorber_note_damaged_ring(ring->absorber);
    stats_add(&ring->stats->damaged_rings, 1);
    end_grant(ring, "the program has damaged it");
}

static void revoke_grant(struct ring *ring, const char *reason)
{
    close_window(ring);
    if (ring->state == RING_GRANTED)
        end_grant(ring, reason);
}

static uint64_t begin_grant(struct ring *ring)
{
    close_window(ring);
    ring->memory->file_size = absorber_size(ring->absorber);
    ring->memory->grant = ring->grant = random_id();
    ring->state = RING_GRANTED;
    ring->obstacle = NULL;
    return ring->grant;
}

uint64_t ring_attach(struct ring *ring, struct ring_memory *memory)
{
    LOCKED(&ring->lock);
    assert(ring->state == RING_DETACHED);
    ring->memory = memory;
    return begin_grant(ring);
}

struct ring_memory *ring_detach(struct ring *ring)
{
    LOCKED(&ring->lock);
    assert(ring->state != RING_DETACHED);
    revoke_grant(ring, RING_NOT_ASKED_FOR);
    ring->obstacle = RING_NOT_ASKED_FOR;
    ring->state = RING_DETACHED;
    return g_steal_pointer(&ring->memory);
}

uint64_t ring_grant_again(struct ring *ring, uint64_t last_grant)
{
    LOCKED(&ring->lock);
    return ring->state != RING_DETACHED && last_grant == ring->grant ? begin_grant(ring) : 0;
}

bool ring_honours(struct ring *ring, uint64_t grant)
{
    LOCKED(&ring->lock);
    return ring->state >= RING_GRANTED && grant == ring->grant;
}

bool ring_open(struct ring *ring)
{
    LOCKED(&ring->lock);
    if (ring->state != RING_GRANTED)
        return false;
    uint64_t writes;
    ring->obstacle = absorber_promise(ring->absorber, &writes);
    if (ring->obstacle)
        return false;
    ring->reader = (struct ring_reader){ring->memory, absorber_size(ring->absorber), 0};
    ring->memory->file_size = ring->reader.file_size;
    ring->memory->limit = MIN(writes * RING_ALIGNMENT, RING_CAPACITY);
    ring->memory->word = (uint64_t)++ring->window << RING_WORD_WINDOW_SHIFT | RING_WORD_OPEN;
    ring->state = RING_OPEN;
    return true;
}

void ring_empty(struct ring *ring)
{
    if (!ring)
        return;
    LOCKED(&ring->lock);
    if (ring->state == RING_OPEN && !hold_writes(ring, ring->memory->word))
        close_window(ring);
}

void ring_close(struct ring *ring)
{
    if (!ring)
        return;
    LOCKED(&ring->lock);
    close_window(ring);
}

void ring_revoke(struct ring *ring, const char *reason)
{
    if (!ring)
        return;
    LOCKED(&ring->lock);
    revoke_grant(ring, reason);
}

void ring_note_refusal(struct ring *ring, const char *reason)
{
    LOCKED(&ring->lock);
    if (ring->state < RING_GRANTED)
        ring->obstacle = reason;
}

const char *ring_obstacle(const struct ring *ring)
{
    return ring->obstacle;
}

uint64_t ring_writes(const struct ring *ring)
{
    return ring->writes;
}
