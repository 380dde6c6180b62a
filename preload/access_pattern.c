#include "preload/access_pattern.h"

#include <limits.h>
#include <sys/param.h>

#include "common/ring.h"

/* So many requests cost about as much as getting a ring. Each failure doubles the number. */
#define WRITES_FOR_GRANT 16
#define MAX_FAILURES 12

#define FOREIGN_CALLS 4096

/* At the lowest score, so many calls are skipped after a read that follows a read. */
#define IDLE_READS 64

/* A grant that has saved so many was worth it. Older savings do not excuse new costs. */
#define GOOD_SAVINGS 64

/* The past counts only so far: a program that has read for hours may go on to write. */
#define MIN_SCORE (-1024)

/* Copying this much into the kernel's cache again costs as much as a request. */
#define BYTES_PER_REQUEST 16384

static bool is_eager;

/* Not `+=`, whose bus lock every read and write of every program would pay for. */
static int get(const _Atomic int *count)
{
    return atomic_load_explicit(count, memory_order_relaxed);
}

static int set(_Atomic int *count, int value)
{
    atomic_store_explicit(count, value, memory_order_relaxed);
    return value;
}

static int add(_Atomic int *count, long change, int least, int most)
{
    long sum = get(count) + change;
    return set(count, (int)MAX(least, MIN(most, sum)));
}

void pattern_be_eager(void)
{
    is_eager = true;
}

bool pattern_wants_grant(const struct access_pattern *pattern)
{
    return get(&pattern->score) >= WRITES_FOR_GRANT << get(&pattern->failures) || is_eager;
}

static void note_caching(struct access_pattern *pattern, size_t length)
{
    add(&pattern->score, -1 - (long)(length / BYTES_PER_REQUEST), MIN_SCORE, INT_MAX);
}

bool pattern_note_write(struct access_pattern *pattern, size_t length)
{
    if (length > RING_MAX_WRITE) {
        note_caching(pattern, length);
        return false;
    }
    set(&pattern->was_written, true);
    add(&pattern->writes, 1, 0, INT_MAX);
    add(&pattern->score, 1, MIN_SCORE, INT_MAX);
    return pattern_wants_grant(pattern);
}

bool pattern_note_read(struct access_pattern *pattern, size_t length)
{
    note_caching(pattern, length);
    if (get(&pattern->score) == MIN_SCORE && !get(&pattern->was_written) && !is_eager)
        set(&pattern->calls_to_skip, IDLE_READS);
    if (length > RING_MAX_READ || !get(&pattern->was_written))
        return false;
    set(&pattern->was_written, false);
    /* The first, the second, the fourth and so on. */
    return powerof2(add(&pattern->read_backs, 1, 0, INT_MAX)) || is_eager;
}

void pattern_note_grant(struct access_pattern *pattern)
{
    set(&pattern->calls_to_skip, 0);
    set(&pattern->score, 0);
    set(&pattern->writes, 0);
}

void pattern_start_over(struct access_pattern *pattern)
{
    if (get(&pattern->savings) >= GOOD_SAVINGS) {
        set(&pattern->failures, 0);
        set(&pattern->read_backs, 0);
    } else {
        add(&pattern->failures, 1, 0, MAX_FAILURES);
    }
    set(&pattern->savings, 0);
    set(&pattern->score, 0);
}

void pattern_note_foreign(struct access_pattern *pattern)
{
    set(&pattern->calls_to_skip, is_eager ? 0 : FOREIGN_CALLS);
    set(&pattern->score, 0);
}

void pattern_note_saving(struct access_pattern *pattern)
{
    add(&pattern->savings, 1, 0, GOOD_SAVINGS);
    add(&pattern->score, 1, MIN_SCORE, GOOD_SAVINGS);
}

bool pattern_note_cost(struct access_pattern *pattern)
{
    return add(&pattern->score, -1, MIN_SCORE, GOOD_SAVINGS) < -WRITES_FOR_GRANT && !is_eager;
}
