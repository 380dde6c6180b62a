#include "preload/habit.h"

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

void habit_be_eager(void)
{
    is_eager = true;
}

bool habit_wants_grant(const struct habit *habit)
{
    return get(&habit->score) >= WRITES_FOR_GRANT << get(&habit->failures) || is_eager;
}

static void note_caching(struct habit *habit, size_t length)
{
    add(&habit->score, -1 - (long)(length / BYTES_PER_REQUEST), MIN_SCORE, INT_MAX);
}

bool habit_note_write(struct habit *habit, size_t length)
{
    if (length > RING_MAX_WRITE) {
        note_caching(habit, length);
        return false;
    }
    set(&habit->was_written, true);
    add(&habit->writes, 1, 0, INT_MAX);
    add(&habit->score, 1, MIN_SCORE, INT_MAX);
    return habit_wants_grant(habit);
}

bool habit_note_read(struct habit *habit, size_t length)
{
    note_caching(habit, length);
    if (get(&habit->score) == MIN_SCORE && !get(&habit->was_written) && !is_eager)
        set(&habit->calls_to_skip, IDLE_READS);
    if (length > RING_MAX_READ || !get(&habit->was_written))
        return false;
    set(&habit->was_written, false);
    /* The first, the second, the fourth and so on. */
    return powerof2(add(&habit->read_backs, 1, 0, INT_MAX)) || is_eager;
}

void habit_note_grant(struct habit *habit)
{
    set(&habit->calls_to_skip, 0);
    set(&habit->score, 0);
    set(&habit->writes, 0);
}

void habit_start_over(struct habit *habit)
{
    if (get(&habit->savings) >= GOOD_SAVINGS) {
        set(&habit->failures, 0);
        set(&habit->read_backs, 0);
    } else {
        add(&habit->failures, 1, 0, MAX_FAILURES);
    }
    set(&habit->savings, 0);
    set(&habit->score, 0);
}

void habit_note_foreign(struct habit *habit)
{
    set(&habit->calls_to_skip, is_eager ? 0 : FOREIGN_CALLS);
    set(&habit->score, 0);
}

void habit_note_saving(struct habit *habit)
{
    add(&habit->savings, 1, 0, GOOD_SAVINGS);
    add(&habit->score, 1, MIN_SCORE, GOOD_SAVINGS);
}

bool habit_note_cost(struct habit *habit)
{
    return add(&habit->score, -1, MIN_SCORE, GOOD_SAVINGS) < -WRITES_FOR_GRANT && !is_eager;
}
