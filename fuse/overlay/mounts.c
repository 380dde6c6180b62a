#include "fuse/overlay/mounts.h"

#include <errno.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/mount/fs_options.h"
#include "common/util.h"

int mounts_open_lower(struct overlay *overlay, struct error *error)
{
    overlay->lower_fd = openat(overlay->config.lower_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return overlay->lower_fd < 0 ? fail_errno(error, "cannot open the lower file system") : 0;
}

/* Sends the file system no request. Returns 0 on failure. */
static dev_t device_at(int directory_fd, const char *path)
{
    struct statx status;
    if (statx(directory_fd, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) < 0)
        return 0;
    return makedev(status.stx_dev_major, status.stx_dev_minor);
}

int mounts_open_visible(const struct overlay *overlay)
{
    int fd = open(overlay->config.options->mountpoint, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 && device_at(fd, "") != overlay->device)
        close_fd(&fd);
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

int mounts_attach(struct overlay *overlay, struct error *error)
{
    /*
     * When the last process of a mount namespace is killed, the kernel unmounts before it closes
     * that process's files, and a fuseblk unmount would wait for our answer for ever. This
     * descriptor keeps the namespace until /dev/fuse is closed too.
     */
    overlay->namespace_fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (overlay->namespace_fd < 0)
        return fail_errno(error, "the overlay needs /proc, but cannot open /proc/self/ns/mnt");

    const struct overlay_config *config = &overlay->config;
    g_autofree char *settings = g_strdup_printf(
        "fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other,default_permissions,max_read=%zu",
        overlay->kernel.fd, S_IFDIR, KERNEL_MAX_TRANSFER);
    int result = mount_overlay(config, settings);
    if (result < 0)
        return fail(error, result, "cannot mount the overlay at %s: %s",
                    config->options->mountpoint, strerror(-result));
    overlay->device = device_at(AT_FDCWD, config->options->mountpoint);
    return 0;
}
