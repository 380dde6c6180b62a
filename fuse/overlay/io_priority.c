#include "fuse/overlay/io_priority.h"

#include <fcntl.h>
#include <linux/ioprio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"
#include "fuse/overlay/request_class.h"

/* A busy caller is asked about only this often, which saves a system call for each request. */
#define ANSWER_LIFETIME_US 1000

static __thread enum {
    PRIORITY_INHERITED, /* from the thread that started this one, which may have been idle */
    PRIORITY_NORMAL,
    PRIORITY_IDLE,
} priority;

static __thread struct {
    pid_t thread;
    uint64_t asked_us;
    bool is_idle;
} last_caller;

static long priority_of(pid_t thread)
{
    return syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, thread);
}

static bool caller_is_idle(pid_t thread)
{
    uint64_t now = now_us();
    if (thread != last_caller.thread || now - last_caller.asked_us > ANSWER_LIFETIME_US) {
        long found = priority_of(thread);
        last_caller.thread = thread;
        last_caller.asked_us = now;
        last_caller.is_idle = found >= 0 && IOPRIO_PRIO_CLASS(found) == IOPRIO_CLASS_IDLE;
    }
    return last_caller.is_idle;
}

/* These may write what other programs have written, and wait for. */
static bool may_sync(const struct fuse_in_header *request)
{
    if (request->opcode == FUSE_WRITE)
        return ((const struct fuse_write_in *)(request + 1))->flags & O_DSYNC;
    return request_class_of(request) == REQUEST_SYNC || request->opcode == FUSE_DESTROY;
}

void io_priority_follow_caller(const struct fuse_in_header *request)
{
    /* The number is 0 for writeback, and for all threads outside of our PID namespace. */
    io_priority_set_idle(request->pid != 0 && !request_is_afterthought(request) &&
                         !may_sync(request) && caller_is_idle((pid_t)request->pid));
}

bool io_priority_is_idle(void)
{
    return priority == PRIORITY_IDLE;
}

/* Normal is what the main thread has. After a failure, blocks only get another class. */
void io_priority_set_idle(bool idle)
{
    if (priority == (idle ? PRIORITY_IDLE : PRIORITY_NORMAL))
        return;
    priority = idle ? PRIORITY_IDLE : PRIORITY_NORMAL;
    syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0,
            idle ? IOPRIO_PRIO_VALUE(IOPRIO_CLASS_IDLE, 0L) : priority_of(getpid()));
}
