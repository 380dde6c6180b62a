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
static _Atomic bool shares_descriptors;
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

bool process_is_alone(void)
{
    return __libc_single_threaded && !shares_descriptors && !io_uring_queue_init;
}

void process_note_shared_descriptors(void)
{
    shares_descriptors = true;
}

/* It submits nothing. A thread that has never used io_uring gets EINVAL, before the EBADF. */
void process_look_for_io_uring(void)
{
    if (process_is_alone() &&
        (libc()->syscall(SYS_io_uring_enter, 0, 0, 0, IORING_ENTER_REGISTERED_RING, NULL, 0) >= 0 ||
         (errno != EINVAL && errno != ENOSYS && errno != EPERM)))
        process_note_shared_descriptors();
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
