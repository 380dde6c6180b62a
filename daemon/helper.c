/* Work that must not happen in bassd itself is done by a short-lived second copy of the program. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/mount/table.h"
#include "common/util.h"
#include "daemon/instance.h"

pid_t helper_start(const char *flag, const char *argument, int input_fd, int output_fd)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    if (input_fd >= 0)
        posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
    if (output_fd >= 0)
        posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    char *argv[] = {"bassd", (char *)flag, (char *)argument, NULL};
    pid_t pid;
    int code = posix_spawn(&pid, "/proc/self/exe", &actions, NULL, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    return code ? -code : pid;
}

int syncer_main(const char *mountpoint)
{
    AUTO_CLOSE int fd = open(mountpoint, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd < 0 || syncfs(fd) < 0 ? errno : 0;
}

/*
 * Stores to a mapping of an absorbing file sit in the kernel's cache above the overlay. bassd
 * cannot ask for them itself: killed with its own mount open, it would wait for itself forever.
 */
int instance_collect_mapped_pages(const struct instance *instance)
{
    if (instance->stats->absorbing_files == 0 && instance->stats->passthrough_files == 0)
        return 0;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_of(table, instance->visible_device);
    if (!mount || mount != mount_table_at(table, mount->path))
        return 0;

    int status;
    pid_t pid = helper_start("--syncer", mount->path, -1, -1);
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return pid < 0 ? pid : -errno;
    return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}
