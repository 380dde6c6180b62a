#include "fuse/overlay/visible_mount.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/mount/fs_options.h"
#include "agent/mount/table.h"
#include "common/util.h"
#include "fuse/overlay/kernel.h"

struct visible_mount {
    const struct overlay_config *config;
    dev_t device;

    /*
     * When the last process of a mount namespace is killed, the kernel unmounts before it closes
     * that process's files, and a fuseblk unmount would wait for our answer for ever. This
     * descriptor keeps the namespace until /dev/fuse is closed too.
     */
    int namespace_fd;
};

/* Sends the file system no request. Returns 0 on failure. */
static dev_t device_at(int directory_fd, const char *path)
{
    struct statx status;
    if (statx(directory_fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
        return 0;
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

/* With O_PATH at first, since whatever covers the mount may hang. */
static int open_root_at(const struct visible_mount *visible, const char *path)
{
    AUTO_CLOSE int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || device_at(fd, "") != visible->device)
        return -1;
    return openat(fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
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

static int open_root_elsewhere(const struct visible_mount *visible)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_of(table, visible->device);
    return mount ? open_root_at(visible, mount->path) : -1;
}

/* The cheapest way first: a seek may be waiting for this. */
int visible_mount_open_root(const struct visible_mount *visible)
{
    const struct overlay_config *config = visible->config;
    int fd = open_root_at(visible, config->options->mountpoint);
    if (fd < 0)
        fd = open_root_elsewhere(visible);
    if (fd < 0 && config->block_device)
        fd = open_root_on(config->block_device);
    return fd;
}

/*
 * The mount table shows the source as it was given, and for fuseblk that must lead to the block
 * device. So this enters a directory, attached nowhere, in which `name` is a link to the device.
 */
static bool enter_directory_with(const char *name, const char *device)
{
    AUTO_CLOSE int context = fsopen("tmpfs", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return false;
    AUTO_CLOSE int directory = fsmount(context, FSMOUNT_CLOEXEC, 0);
    g_autofree char *parent = g_path_get_dirname(name);
    return directory >= 0 && fchdir(directory) == 0 && g_mkdir_with_parents(parent, 0700) == 0 &&
           symlink(device, name) == 0;
}

static int mount_overlay(const struct overlay_config *config, const char *settings)
{
    const struct options *options = config->options;
    const char *prefix = options->source.kind == SOURCE_DIRECTORY ? "bass:" : "";
    g_autofree char *name = g_strconcat(prefix, options->source.text, NULL);
    const char *device = config->block_device;
    unsigned long flags =
        fs_attributes_as_flags(config->mount_attributes) | (options->read_only ? MS_RDONLY : 0);

    const char *source = !device || enter_directory_with(name, device) ? name : device;
    int result = mount(source, options->mountpoint, device ? "fuseblk.bass" : "fuse.bass", flags,
                       settings) < 0
                     ? -errno
                     : 0;
    return chdir("/") < 0 ? -errno : result;
}

int visible_mount_attach(const struct overlay_config *config, int fuse_fd,
                         struct visible_mount **visible, struct error *error)
{
    AUTO_CLOSE int namespace_fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (namespace_fd < 0)
        return fail_errno(error, "the overlay needs /proc, but cannot open /proc/self/ns/mnt");

    g_autofree char *settings = g_strdup_printf(
        "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,default_permissions,max_read=%zu",
        fuse_fd, S_IFDIR, KERNEL_MAX_TRANSFER);
    int result = mount_overlay(config, settings);
    if (result < 0)
        return fail(error, result, "cannot mount the overlay at %s: %s",
                    config->options->mountpoint, strerror(-result));

    *visible = g_new(struct visible_mount, 1);
    **visible = (struct visible_mount){
        .config = config,
        .device = device_at(AT_FDCWD, config->options->mountpoint),
        .namespace_fd = take_fd(&namespace_fd),
    };
    return 0;
}

void visible_mount_free(struct visible_mount *visible)
{
    if (visible)
        close_fd(&visible->namespace_fd);
    g_free(visible);
}
