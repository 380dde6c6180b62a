#include "preload/process.h"

#include <errno.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload/access_pattern.h"
#include "preload/libc.h"

/* Not NULL if the program has liburing, which makes its system calls past libc. */
extern void io_uring_queue_init(void) __attribute__((weak));

static pid_t owner;
static _Atomic bool has_cloned, may_have_io_uring;
static _Atomic uint32_t limit_changes;

static void note_owner(void)
{
    owner = getpid();
}

__attribute__((constructor)) static void start(void)
{
    note_owner();
    pthread_atfork(NULL, NULL, note_owner);
    if (strcmp(secure_getenv("BASS_RING") ?: "", "eager") == 0)
        pattern_be_eager();
}

bool process_owns_memory(void)
{
    return getpid() == owner;
}

bool process_has_one_task(void)
{
    return __libc_single_threaded && !has_cloned;
}

bool process_is_alone(void)
{
    return process_has_one_task() && !may_have_io_uring && !io_uring_queue_init;
}

void process_note_clone(void)
{
    has_cloned = true;
}

void process_note_io_uring(void)
{
    may_have_io_uring = true;
}

/* It submits nothing. A thread that has never used io_uring gets EINVAL, before the EBADF. */
static bool kernel_denies_io_uring(void)
{
    return libc()->syscall(SYS_io_uring_enter, 0, 0, 0, IORING_ENTER_REGISTERED_RING, NULL, 0) <
               0 &&
           (errno == EINVAL || errno == ENOSYS);
}

/* A filter of system calls may kill for the question. */
void process_look_for_io_uring(void)
{
    if (process_is_alone() && (libc()->prctl(PR_GET_SECCOMP) > 0 || !kernel_denies_io_uring()))
        process_note_io_uring();
}

void process_block_signals(sigset_t *old_mask)
{
    sigset_t held;
    sigfillset(&held);
    /* These would kill if they were blocked. */
    sigdelset(&held, SIGSEGV);
    sigdelset(&held, SIGBUS);
    sigdelset(&held, SIGSYS);
    pthread_sigmask(SIG_BLOCK, &held, old_mask);
}

uint64_t process_file_size_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : 0;
}

uint32_t process_limit_changes(void)
{
    return limit_changes;
}

void process_note_limit_change(void)
{
    limit_changes++;
}

/* AddressSanitizer's shared runtime otherwise refuses to start after another library. */
EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
