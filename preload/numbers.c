#include "preload/numbers.h"

#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "preload/libc.h"
#include "preload/process.h"

#define PAUSE_NS 50000

/* Each side counts itself before it looks at the other, so one of them always gives way. */
static _Atomic int pins, changes;

static void forget_other_threads(void)
{
    pins = changes = 0;
}

__attribute__((constructor)) static void start(void)
{
    pthread_atfork(NULL, NULL, forget_other_threads);
}

/* A child of vfork() has descriptors of its own, and its parent must not wait if it is killed. */
bool numbers_pin(sigset_t *old_mask)
{
    process_block_signals(old_mask);
    pins += process_owns_memory();
    if (changes <= 0)
        return true;
    numbers_unpin(old_mask);
    return false;
}

void numbers_unpin(const sigset_t *old_mask)
{
    pins -= process_owns_memory();
    pthread_sigmask(SIG_SETMASK, old_mask, NULL);
}

void numbers_begin_change(void)
{
    int saved_errno = errno;
    changes++;
    while (pins > 0 && process_owns_memory())
        libc()->syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    errno = saved_errno;
}

void numbers_end_change(void)
{
    changes--;
}
