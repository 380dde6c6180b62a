/*
 * A frozen file system stays frozen when whoever froze it dies, and our own threads may be waiting
 * for it unkillably. So a small process of its own, the freezer, freezes it, and thaws it again
 * when told to or when bassd dies.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/instance.h"
#include "common/log.h"
#include "common/util.h"

/* The freezer's standard input is the lower root. On its output it writes one int: the result. */
int freezer_main(void)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    prctl(PR_SET_NAME, "bass-freezer");
    prctl(PR_SET_PDEATHSIG, SIGUSR1);

    int result = lower_freeze(STDIN_FILENO);
    bool heard = write(STDOUT_FILENO, &result, sizeof result) == sizeof result;
    if (result < 0)
        return EXIT_FAILURE;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    while (heard && sigwaitinfo(&signals, NULL) < 0)
        continue;
    return lower_thaw(STDIN_FILENO) < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* A second copy of this program. Returns its pid, or a negative errno. */
static pid_t spawn_freezer(int input_fd, int output_fd)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    char *argv[] = {"bassd", "--freezer", NULL};
    pid_t pid;
    int code = posix_spawn(&pid, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return code ? -code : pid;
}

static int start_freezer(int root_fd, pid_t *freezer)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -errno;
    AUTO_CLOSE int from_freezer = ends[0];
    pid_t pid = spawn_freezer(root_fd, ends[1]);
    close_fd(&ends[1]);
    if (pid < 0)
        return pid;

    int result;
    if (read(from_freezer, &result, sizeof result) != sizeof result) {
        result = -ECHILD;
        lower_thaw(root_fd);
    }
    if (result < 0)
        waitpid(pid, NULL, 0);
    else
        *freezer = pid;
    return result;
}

/* Freezing these would stop the very commands that could thaw them. */
static int refuse_vital(int root_fd, struct error *error)
{
    const char *vital[] = {"/", run_directory()};
    struct stat lower, other;
    for (size_t i = 0; i < G_N_ELEMENTS(vital); i++)
        if (fstat(root_fd, &lower) == 0 && stat(vital[i], &other) == 0 &&
            lower.st_dev == other.st_dev)
            return fail(error, -EDEADLK,
                        "the source shares its file system with %s, which must not be frozen: use "
                        "'bassctl flush' before the snapshot",
                        vital[i]);
    return 0;
}

static int record_frozen(struct instance *instance, bool frozen, struct error *error)
{
    struct record record = instance->record;
    record.frozen = frozen;
    return slot_write(&instance->slot, &record, error);
}

static int freeze_layers(struct instance *instance, int root_fd)
{
    int result = 0;
    if (instance->overlay)
        result = overlay_pause(instance->overlay);
    if (result < 0)
        return result;
    result = start_freezer(root_fd, &instance->freezer);
    if (result < 0) {
        if (instance->overlay)
            overlay_resume(instance->overlay);
        return result;
    }
    instance->phase = PHASE_FROZEN;
    return instance->volume ? volume_flush(instance->volume) : 0;
}

int instance_freeze(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    if (instance->phase == PHASE_FROZEN)
        return fail(error, -EBUSY, "%s is already frozen", path);
    AUTO_LOWER struct lower lower = LOWER_NONE;
    int result = instance_reach_lower(instance, &lower, error);
    if (result == 0)
        result = refuse_vital(lower.root_fd, error);
    if (result == 0)
        result = record_frozen(instance, true, error);
    if (result < 0)
        return result;

    result = freeze_layers(instance, lower.root_fd);
    if (result == 0) {
        log_info("%s is frozen", path);
        return 0;
    }
    if (instance->phase == PHASE_FROZEN)
        instance_thaw(instance, error);
    else
        record_frozen(instance, false, error);
    return fail(error, result, "cannot freeze %s: %s", path,
                result == -EBUSY ? "another program has frozen it" : overlay_strerror(result));
}

int instance_thaw(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    if (instance->phase != PHASE_FROZEN)
        return fail(error, -EINVAL, "%s is not frozen", path);

    int status = -1;
    if (instance->freezer) {
        kill(instance->freezer, SIGUSR1);
        waitpid(instance->freezer, &status, 0);
        instance->freezer = 0;
    }
    if (status != 0) {
        AUTO_LOWER struct lower lower = LOWER_NONE;
        int result = instance_reach_lower(instance, &lower, error);
        if (result == 0)
            result = lower_thaw(lower.root_fd);
        if (result < 0 && result != -ENOENT)
            return fail(error, result, "cannot thaw %s: %s", path, strerror(-result));
    }
    if (instance->overlay)
        overlay_resume(instance->overlay);
    instance->phase = PHASE_SERVING;
    log_info("%s is thawed", path);
    return record_frozen(instance, false, error);
}
