#include "agent/files/times.h"

#define NS_PER_SECOND 1000000000

bool times_are_equal(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

static bool is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

void times_touch(struct file_times *times, struct timespec now)
{
    /* A clock that is further behind has been set back, and is believed. */
    if (!is_later(now, times->ctime) && times->ctime.tv_sec - now.tv_sec <= 1) {
        long ns = times->ctime.tv_nsec + 1;
        now = (struct timespec){times->ctime.tv_sec + ns / NS_PER_SECOND, ns % NS_PER_SECOND};
    }
    times->mtime = times->ctime = now;
}

void times_observe(struct file_times *times, struct timespec lower_ctime, bool dirty)
{
    if (!times_are_equal(lower_ctime, times->drained_ctime) &&
        (!dirty || is_later(lower_ctime, times->ctime)))
        times->ctime = lower_ctime;
}
