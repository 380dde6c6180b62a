/* Calls that change what a write means, and of which the kernel tells bassd nothing. */
#include <errno.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "preload/agent.h"
#include "preload/grant.h"
#include "preload/libc.h"
#include "preload/numbers.h"
#include "preload/process.h"

#define SYSCALL_ARGUMENTS 6
#define PRCTL_ARGUMENTS 4
#define CLONE_ARGUMENTS 3

/* The flags are shared with every copy of the descriptor, in any process. bassd knows who cares. */
static void note_flags(int fd, long flags)
{
    int saved_errno = errno;
    struct descriptor *descriptor = flags & (O_APPEND | O_DIRECT) ? descriptor_of(fd) : NULL;
    if (descriptor)
        agent_revoke(descriptor, fd, RING_REVOKE_FLAGS);
    errno = saved_errno;
}

/* Before the call, so that a child knows it too. */
static void note_attempt(long number, const long *arguments)
{
    if (number == SYS_io_uring_setup || number == SYS_io_uring_enter)
        process_note_io_uring();
    else if (number == SYS_clone3 ||
             (number == SYS_clone && arguments[0] & (CLONE_FILES | CLONE_VM)))
        process_note_clone();
}

/* A program that filters its own system calls has not reckoned with ours. */
static void note_success(long number, const long *arguments)
{
    if (number == SYS_fcntl && (int)arguments[1] == F_SETFL)
        note_flags((int)arguments[0], arguments[2]);
    else if (number == SYS_setrlimit || number == SYS_prlimit64)
        process_note_limit_change();
    else if ((number == SYS_prctl && (int)arguments[0] == PR_SET_SECCOMP) ||
             (number == SYS_seccomp && (unsigned)arguments[0] <= SECCOMP_SET_MODE_FILTER))
        descriptors_disable();
}

/* As in libc, arguments that the caller has left out are whatever lies in their place. */
static void take_arguments(va_list list, long *arguments, int count)
{
    for (int i = 0; i < count; i++)
        arguments[i] = va_arg(list, long);
}

EXPORTED long syscall(long number, ...)
{
    long given[SYSCALL_ARGUMENTS];
    va_list list;
    va_start(list, number);
    take_arguments(list, given, SYSCALL_ARGUMENTS);
    va_end(list);
    note_attempt(number, given);
    long result =
        libc()->syscall(number, given[0], given[1], given[2], given[3], given[4], given[5]);
    if (result >= 0)
        note_success(number, given);
    return result;
}

EXPORTED int clone(int (*function)(void *), void *stack, int flags, void *argument, ...)
{
    long given[CLONE_ARGUMENTS];
    va_list list;
    va_start(list, argument);
    take_arguments(list, given, CLONE_ARGUMENTS);
    va_end(list);
    note_attempt(SYS_clone, &(long){flags});
    return libc()->clone(function, stack, flags, argument, given[0], given[1], given[2]);
}

EXPORTED int prctl(int option, ...)
{
    long given[1 + PRCTL_ARGUMENTS] = {option};
    va_list list;
    va_start(list, option);
    take_arguments(list, given + 1, PRCTL_ARGUMENTS);
    va_end(list);
    int result = libc()->prctl(option, given[1], given[2], given[3], given[4]);
    if (result >= 0)
        note_success(SYS_prctl, given);
    return result;
}

EXPORTED int fcntl(int fd, int command, ...)
{
    va_list list;
    va_start(list, command);
    long given[] = {fd, command, va_arg(list, long)};
    va_end(list);
    int result = libc()->fcntl(fd, command, given[2]);
    if (result >= 0)
        note_success(SYS_fcntl, given);
    return result;
}
EXPORT_ALSO_AS(fcntl64, fcntl);

EXPORTED int setrlimit(__rlimit_resource_t resource, const struct rlimit *limit)
{
    int result = libc()->setrlimit(resource, limit);
    process_note_limit_change();
    return result;
}
EXPORT_ALSO_AS(setrlimit64, setrlimit);

EXPORTED int prlimit(pid_t pid, __rlimit_resource_t resource, const struct rlimit *limit,
                     struct rlimit *old)
{
    int result = libc()->prlimit(pid, resource, limit, old);
    process_note_limit_change();
    return result;
}
EXPORT_ALSO_AS(prlimit64, prlimit);

EXPORTED int dup2(int fd, int number)
{
    numbers_begin_change();
    int result = libc()->dup2(fd, number);
    numbers_end_change();
    return result;
}

EXPORTED int dup3(int fd, int number, int flags)
{
    numbers_begin_change();
    int result = libc()->dup3(fd, number, flags);
    numbers_end_change();
    return result;
}

/* Only to free memory, and to judge the next file afresh: there are many other ways to close. */
EXPORTED int close(int fd)
{
    struct descriptor *descriptor = descriptor_if_known(fd);
    if (descriptor && descriptor->memory && descriptor_lock(descriptor)) {
        grant_forget(descriptor);
        descriptor_unlock(descriptor);
    }
    if (descriptor)
        descriptor_forget_pattern(descriptor);
    return libc()->close(fd);
}
