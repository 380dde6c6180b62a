#include "fuse/overlay/handover.h"

#include <errno.h>
#include <glib.h>
#include <stdatomic.h>
#include <sys/timerfd.h>

#include "common/util.h"
#include "fuse/overlay/request_class.h"

/* A second caller that finds the listener blocked waits for two of these at most, and only once. */
#define PERIOD_NS 1000000

#define LONE_STREAK 16

int handover_init(struct handover *handover)
{
    handover->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    return handover->timer_fd < 0 ? -errno : 0;
}

void handover_clear(struct handover *handover)
{
    close_fd(&handover->timer_fd);
}

bool handover_note_request(struct handover *handover, const struct fuse_in_header *request)
{
    if (!request_is_afterthought(request)) {
        /* All threads outside of our PID namespace have the number 0. */
        bool is_same = request->pid != 0 && request->pid == handover->last_caller;
        handover->streak = is_same ? MIN(handover->streak + 1, LONE_STREAK) : 0;
        handover->last_caller = request->pid;
    }
    return handover->streak == LONE_STREAK && request_is_usually_quick(request);
}

static void set_timer(struct handover *handover)
{
    if (atomic_exchange(&handover->timer_is_set, true))
        return;
    handover->deferrals_at_timer = handover->deferrals;
    timerfd_settime(handover->timer_fd, 0, &(struct itimerspec){.it_value.tv_nsec = PERIOD_NS},
                    NULL);
}

void handover_defer(struct handover *handover)
{
    handover->deferrals++;
    set_timer(handover);
}

/* In this order: a deferral that this does not see finds the timer off, and sets it. */
bool handover_is_overdue(struct handover *handover)
{
    uint64_t before = handover->deferrals_at_timer;
    handover->timer_is_set = false;
    if (handover->deferrals == before)
        return true;
    set_timer(handover);
    return false;
}
