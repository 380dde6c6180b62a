#include "common/inherited.h"

#include <errno.h>
#include <glib.h>
#include <linux/ioprio.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/util.h"

#define DESCRIPTORS_WANTED (1024 * KIB)
#define STACK_WANTED (8 * MIB)

/* Beyond the hard limit, this needs CAP_SYS_RESOURCE. */
static void raise_limit(int resource, rlim_t wanted)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0 || limit.rlim_cur >= wanted)
        return;
    if (setrlimit(resource, &(struct rlimit){wanted, MAX(wanted, limit.rlim_max)}) < 0)
        setrlimit(resource, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

void limits_lift(void)
{
    static const int needless[] = {RLIMIT_FSIZE, RLIMIT_CPU,   RLIMIT_RTTIME, RLIMIT_AS,
                                   RLIMIT_DATA,  RLIMIT_NPROC, RLIMIT_MEMLOCK};
    for (size_t i = 0; i < G_N_ELEMENTS(needless); i++)
        raise_limit(needless[i], RLIM_INFINITY);
    raise_limit(RLIMIT_NOFILE, DESCRIPTORS_WANTED);
    raise_limit(RLIMIT_STACK, STACK_WANTED);

    /* glibc has taken the size of threads' stacks from the old limit. */
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_WANTED);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

bool limit_remains(int resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

int limit_refuse(int resource, struct error *error)
{
    if (!limit_remains(resource))
        return 0;
    return fail(error, -EPERM,
                "a hard limit on %s would bind everything that %s serves, and lifting it needs "
                "CAP_SYS_RESOURCE: start it without that limit",
                resource == RLIMIT_CPU ? "CPU time (ulimit -t)" : "file size (ulimit -f)",
                program_invocation_short_name);
}

void signals_ignore_stray(void)
{
    static const int stray[] = {SIGHUP,  SIGUSR1, SIGUSR2, SIGPIPE,
                                SIGXFSZ, SIGTSTP, SIGTTIN, SIGTTOU};
    for (size_t i = 0; i < G_N_ELEMENTS(stray); i++)
        signal(stray[i], SIG_IGN);
    alarm(0);
}

void priorities_reset(void)
{
    if (getpriority(PRIO_PROCESS, 0) > 0)
        setpriority(PRIO_PROCESS, 0, 0);
    int policy = sched_getscheduler(0);
    if (policy == SCHED_IDLE || policy == SCHED_BATCH)
        sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
    if (IOPRIO_PRIO_CLASS(syscall(SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0)) != IOPRIO_CLASS_RT)
        syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, 0);

    /* The kernel keeps only those that the cgroup allows. */
    cpu_set_t all;
    memset(&all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, &all);
}
