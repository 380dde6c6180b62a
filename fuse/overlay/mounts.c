#include "fuse/overlay/mounts.h"

#include <errno.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>

#include "common/util.h"

int mounts_open_lower(struct overlay *overlay, struct error *error)
{
    overlay->lower_fd = openat(overlay->config.lower_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return overlay->lower_fd < 0 ? fail_errno(error, "cannot open the lower file system") : 0;
}

static unsigned long mount_flags(const struct overlay_config *config)
{
    static const struct {
        unsigned attribute;
        unsigned long flag;
    } pairs[] = {
        {MOUNT_ATTR_RDONLY, MS_RDONLY},         {MOUNT_ATTR_NOSUID, MS_NOSUID},
        {MOUNT_ATTR_NODEV, MS_NODEV},           {MOUNT_ATTR_NOEXEC, MS_NOEXEC},
        {MOUNT_ATTR_NOATIME, MS_NOATIME},       {MOUNT_ATTR_STRICTATIME, MS_STRICTATIME},
        {MOUNT_ATTR_NODIRATIME, MS_NODIRATIME}, {MOUNT_ATTR_NOSYMFOLLOW, MS_NOSYMFOLLOW},
    };
    unsigned long flags = config->options->read_only ? MS_RDONLY : 0;
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++)
        if (config->mount_attributes & pairs[i].attribute)
            flags |= pairs[i].flag;
    return flags;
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
    if (mount(config->block_device ?: config->options->source.text, config->options->mountpoint,
              config->block_device ? "fuseblk.bass" : "fuse.bass", mount_flags(config),
              settings) < 0)
        return fail_errno(error, "cannot mount the overlay at %s", config->options->mountpoint);
    overlay->device = device_at(AT_FDCWD, config->options->mountpoint);
    return 0;
}
