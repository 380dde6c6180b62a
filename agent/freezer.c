#include "agent/freezer.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/mount/lower.h"
#include "common/util.h"

/* Never returns early without the signal: bassd counts on that to vouch for a snapshot. */
static void await_thaw_signal(uint64_t deadline_us)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    for (uint64_t now; (now = now_us()) < deadline_us;) {
        uint64_t left_us = deadline_us - now;
        struct timespec left = {left_us / US_PER_SECOND, left_us % US_PER_SECOND * 1000};
        if (sigtimedwait(&signals, NULL, deadline_us == UINT64_MAX ? NULL : &left) > 0)
            return;
    }
}

/* On its output it writes one int: the result of freezing. */
int freezer_main(const char *argument)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    prctl(PR_SET_NAME, "bass-freezer");
    prctl(PR_SET_PDEATHSIG, SIGUSR1);

    int result = lower_freeze(STDIN_FILENO);
    /* This fails if bassd died too early for its death to be signalled. */
    bool heard = write(STDOUT_FILENO, &result, sizeof result) == sizeof result;
    if (result < 0)
        return EXIT_FAILURE;
    if (heard)
        await_thaw_signal(g_ascii_strtoull(argument, NULL, 10));
    return lower_thaw(STDIN_FILENO) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* A second copy of this program. Returns its pid, or a negative errno. */
static pid_t spawn_freezer(int input_fd, int output_fd, uint64_t deadline_us)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    g_autofree char *deadline = g_strdup_printf("%" PRIu64, deadline_us);
    char *argv[] = {"bassd", "--freezer", deadline, NULL};
    pid_t pid;
    int code = posix_spawn(&pid, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return code ? -code : pid;
}

pid_t freezer_start(int root_fd, uint64_t deadline_us)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int from_freezer = ends[0];
    pid_t pid = spawn_freezer(root_fd, ends[1], deadline_us);
    close_fd(&ends[1]);
    if (pid < 0)
        return pid;

    int result;
    if (read(from_freezer, &result, sizeof result) != sizeof result) {
        /* It was killed, perhaps just after freezing. */
        result = -ECHILD;
        lower_thaw(root_fd);
    }
    if (result < 0)
        waitpid(pid, NULL, 0);
    return result < 0 ? result : pid;
}

bool freezer_stop(pid_t freezer)
{
    assert(freezer > 0); /* kill() takes anything else for a group */
    int status = -1;
    kill(freezer, SIGUSR1);
    kill(freezer, SIGCONT);
    waitpid(freezer, &status, 0);
    return status == 0;
}
