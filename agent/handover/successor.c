#include "agent/handover/successor.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/control/process.h"
#include "common/util.h"

#define EXIT_PATIENCE_US US_PER_SECOND

const char *successor_program(void)
{
    static char *path;
    if (!path)
        path = g_canonicalize_filename((const char *)getauxval(AT_EXECFN), NULL);
    return path;
}

int successor_start(const char *mountpoint, struct successor *successor, struct error *error)
{
    int ends[2];
    int result = parcel_socket_pair(ends, error);
    if (result < 0)
        return result;
    AUTO_CLOSE int ours = ends[0], theirs = ends[1];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, theirs, SUCCESSOR_FD);
    /* A group of its own, by which its volume can be killed too. */
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const char *argv[] = {successor_program(), "--inherit", mountpoint, NULL};
    pid_t pid;
    int code = posix_spawn(&pid, argv[0], &actions, &attributes, (char **)argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    if (code)
        return fail(error, -code, "cannot run %s: %s", argv[0], strerror(code));
    *successor = (struct successor){pid, take_fd(&ours)};
    return 0;
}

/* It stays a zombie, so that its number still names its group. */
static int describe_end(const struct successor *successor, struct error *error)
{
    struct process process = process_identify(successor->pid);
    process_wait(&process, now_us() + EXIT_PATIENCE_US);
    siginfo_t end = {0};
    waitid(P_PID, successor->pid, &end, WEXITED | WNOHANG | WNOWAIT);
    if (end.si_code == CLD_KILLED || end.si_code == CLD_DUMPED)
        return fail(error, -ECHILD, "the new %s died: %s", successor_program(),
                    strsignal(end.si_status));
    if (end.si_code == CLD_EXITED)
        return fail(error, -ECHILD,
                    "%s ended with status %d: it is broken, or a version that cannot take a mount "
                    "over",
                    successor_program(), end.si_status);
    return fail(error, -ECHILD, "the new %s has closed its socket", successor_program());
}

static int explain(const struct successor *successor, int result, struct error *error)
{
    if (result == -ETIMEDOUT)
        return fail(error, result, "the new %s hangs, or cannot reach the target in time",
                    successor_program());
    return result == -ECONNRESET ? describe_end(successor, error) : result;
}

int successor_send(struct successor *successor, struct parcel *parcel, uint64_t deadline_us,
                   struct error *error)
{
    int result = parcel_send(successor->socket_fd, parcel, deadline_us, error);
    /* It may have said why it has gone. */
    if (result == -ECONNRESET)
        result = parcel_receive(successor->socket_fd, NULL, 0, NULL, error) ?: result;
    return explain(successor, result, error);
}

int successor_await(struct successor *successor, const char *subject, uint64_t deadline_us,
                    int caller_fd, struct error *error)
{
    AUTO_CLOSE int exit_fd = (int)syscall(SYS_pidfd_open, successor->pid, 0);
    struct pollfd watched[] = {
        {.fd = successor->socket_fd, .events = POLLIN},
        {.fd = exit_fd, .events = POLLIN},
        {.fd = caller_fd},
    };
    while (poll_until(watched, G_N_ELEMENTS(watched), deadline_us) <= 0 && now_us() < deadline_us)
        continue;
    if (watched[2].revents)
        return fail(error, -ECANCELED, "the command was interrupted");
    bool has_ended = watched[1].revents;
    int result =
        parcel_receive(successor->socket_fd, subject, has_ended ? 0 : deadline_us, NULL, error);
    return explain(successor, has_ended && result != -EREMOTEIO ? -ECONNRESET : result, error);
}

void successor_kill(struct successor *successor)
{
    if (successor->pid > 0)
        kill(-successor->pid, SIGKILL);
    close_fd(&successor->socket_fd);
}

void successor_reap(struct successor *successor)
{
    if (successor->pid <= 0)
        return;
    struct process process = process_identify(successor->pid);
    process_wait(&process, now_us() + EXIT_PATIENCE_US);
    waitpid(successor->pid, NULL, WNOHANG);
}
