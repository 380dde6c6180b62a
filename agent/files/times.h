/*
 * The times that programs see of a file whose writes reach the lower file late. Plain data: no I/O,
 * no clock and no locks.
 */
#pragma once

#include <stdbool.h>
#include <time.h>

struct file_times {
    struct timespec mtime;         /* of the last write or truncation, while the file is dirty */
    struct timespec ctime;         /* the latest that programs have been shown, or are due */
    struct timespec drained_ctime; /* what the last drain left below, which they are not shown */
};

bool times_are_equal(struct timespec a, struct timespec b);

/* A write or a truncation happens now. Each gets a later time, also within one tick of the clock.
 */
void times_touch(struct file_times *times, struct timespec now);

/* Takes in the lower file's ctime. One that no drain caused is news, such as a new link. */
void times_observe(struct file_times *times, struct timespec lower_ctime, bool dirty);
