#include "fuse/overlay/relief.h"

#include <errno.h>
#include <glib.h>
#include <stdatomic.h>
#include <sys/timerfd.h>

#include "common/util.h"
#include "fuse/overlay/request_class.h"

/* A second caller that finds the listener blocked waits for two of these at most, and only once. */
#define PERIOD_NS 1000000

#define LONE_STREAK 16

int relief_init(struct relief *relief)
{
    relief->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    return relief->timer_fd < 0 ? -errno : 0;
}

void relief_clear(struct relief *relief)
{
    close_fd(&relief->timer_fd);
}

bool relief_note_request(struct relief *relief, const struct fuse_in_header *request)
{
    if (!request_is_afterthought(request)) {
        /* All threads outside of our PID namespace have the number 0. */
        bool is_same = request->pid != 0 && request->pid == relief->last_caller;
        relief->streak = is_same ? MIN(relief->streak + 1, LONE_STREAK) : 0;
        relief->last_caller = request->pid;
    }
    return relief->streak == LONE_STREAK && request_is_usually_quick(request);
}

static void set_timer(struct relief *relief)
{
    if (atomic_exchange(&relief->timer_is_set, true))
        return;
    relief->deferrals_at_timer = relief->deferrals;
    timerfd_settime(relief->timer_fd, 0, &(struct itimerspec){.it_value.tv_nsec = PERIOD_NS}, NULL);
}

void relief_defer(struct relief *relief)
{
    relief->deferrals++;
    set_timer(relief);
}

/* In this order: a deferral that this does not see finds the timer off, and sets it. */
bool relief_is_overdue(struct relief *relief)
{
    uint64_t before = relief->deferrals_at_timer;
    relief->timer_is_set = false;
    if (relief->deferrals == before)
        return true;
    set_timer(relief);
    return false;
}
