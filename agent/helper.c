/* Work that must not happen in bassd itself is done by a short-lived second copy of the program. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/instance.h"
#include "agent/mount/table.h"
#include "common/util.h"

#define MOUNT_IS_HIDDEN EHOSTUNREACH /* no sync fails with this */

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

/* Mounting a fuseblk's device once more leads to the same file system, whatever hides the first. */
static int open_root_on(const char *device)
{
    AUTO_CLOSE int context = fsopen("fuseblk", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    AUTO_CLOSE int mount_fd = fsmount(context, FSMOUNT_CLOEXEC, 0);
    return mount_fd < 0 ? -1 : openat(mount_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

int syncer_main(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR && (fd = open_root_on(path)) < 0)
        return MOUNT_IS_HIDDEN;
    return fd < 0 || syncfs(fd) < 0 ? errno : 0;
}

static int run_syncer(const char *path)
{
    int status;
    pid_t pid = helper_start("--syncer", path, -1, -1);
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return pid < 0 ? pid : -errno;
    return WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

/*
 * Stores to a mapping of an absorbing file sit in the kernel's cache above the overlay. bassd
 * cannot ask for them itself: killed with its own mount open, it would wait for itself forever.
 */
int instance_collect_mapped_pages(const struct instance *instance)
{
    if (!overlay_may_lack_stores(instance->overlay))
        return 0;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_of(table, instance->visible_device);
    bool hidden = !mount || mount != mount_table_at(table, mount->path);
    if (hidden && instance->placeholder.fd < 0)
        return -MOUNT_IS_HIDDEN;

    /*
     * The helper waits for an unmount that is under way, and its own exit may be one. So none may
     * wait for us: neither one that begins from now on, nor one that has begun since we asked.
     */
    instance_defer_unmount(instance, false);
    const char *path = hidden ? instance->placeholder.path : mount->path;
    int result = overlay_may_lack_stores(instance->overlay) ? run_syncer(path) : 0;
    instance_defer_unmount(instance, true);
    return result;
}

const char *instance_sync_problem(int result)
{
    if (result == -MOUNT_IS_HIDDEN)
        return "the mount is covered or detached, so stores to mapped files are out of reach";
    return strerror(-result);
}
