#include "agent/handover/stand_in.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/log.h"

/* Of the whole process, as its place among its relatives is. Only the first has the reading end. */
static int pipe_ends[2] = {-1, -1};

int stand_in_prepare(struct error *error)
{
    return pipe2(pipe_ends, O_CLOEXEC | O_NONBLOCK) < 0 ? fail_errno(error, "cannot make a pipe")
                                                        : 0;
}

void stand_in_offer(struct parcel *offer)
{
    parcel_put_fd(offer, "stand-in", pipe_ends[1]);
}

void stand_in_inherit(struct parcel *offer)
{
    pipe_ends[1] = parcel_take_fd(offer, "stand-in");
    unsetenv("NOTIFY_SOCKET"); /* systemd listens only to the stand-in */
}

void stand_in_follow(pid_t successor)
{
    if (pipe_ends[1] >= 0 && write(pipe_ends[1], &successor, sizeof successor) < 0)
        log_warning("cannot tell the first bassd of its successor: %m");
}

void stand_in_or_exit(const char *mountpoint)
{
    if (pipe_ends[0] < 0)
        _exit(EXIT_SUCCESS);
    /* The successors of later restarts then become our children, as their parents exit. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    dup2(pipe_ends[0], STDIN_FILENO);
    execl("/proc/self/exe", "bassd", "--stand-in", mountpoint, NULL);
    log_error("cannot stay for the new bassd of %s: %m", mountpoint);
    _exit(EXIT_FAILURE);
}

/* Each bassd names its successor before it exits. */
static pid_t find_server(pid_t server)
{
    for (pid_t next; read(STDIN_FILENO, &next, sizeof next) == sizeof next;)
        server = next;
    return server;
}

int stand_in_main(void)
{
    prctl(PR_SET_NAME, "bassd-stand-in");
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    pid_t server = find_server(0);
    for (bool is_stopping = false; server > 0;) {
        int status;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == (server = find_server(server)))
                return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
        /* Each time round, in case the signal has met a restart. */
        if (is_stopping) {
            sd_notify(0, "STOPPING=1\nSTATUS=Writing everything out");
            kill(server, SIGTERM);
        }
        int signal = sigwaitinfo(&signals, NULL);
        is_stopping |= signal == SIGTERM || signal == SIGINT;
    }
    return EXIT_FAILURE;
}
