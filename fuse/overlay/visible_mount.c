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

/* The longest string that fsconfig() takes. */
#define SETTING_MAX 255

struct visible_mount {
    const struct overlay_config *config;
    dev_t device;
    int detached_fd;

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

/* Returns the mount as a descriptor. */
static int mount_detached(const struct overlay_config *config, const char *source,
                          const char *settings)
{
    AUTO_CLOSE int context = fsopen(config->block_device ? "fuseblk" : "fuse", FSOPEN_CLOEXEC);
    if (context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", source, 0) < 0)
        return -errno;
    g_autofree char *list =
        g_strconcat(settings, ",subtype=bass", config->options->read_only ? ",ro" : "", NULL);
    g_auto(GStrv) words = g_strsplit(list, ",", -1);
    for (char **word = words; *word; word++) {
        char *value = *word;
        const char *name = strsep(&value, "=");
        if (fsconfig(context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, name, value, 0) < 0)
            return -errno;
    }
    if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -errno;
    int fd = fsmount(context, FSMOUNT_CLOEXEC, config->mount_attributes);
    return fd < 0 ? -errno : fd;
}

/* Returns 0, or with overlay=DIR the mount as a descriptor. */
static int mount_overlay(const struct overlay_config *config, const char *settings)
{
    const struct options *options = config->options;
    const char *prefix = options->source.kind == SOURCE_DIRECTORY ? "bass:" : "";
    g_autofree char *name = g_strconcat(prefix, options->source.text, NULL);
    const char *device = config->block_device;
    unsigned long flags =
        fs_attributes_as_flags(config->mount_attributes) | (options->read_only ? MS_RDONLY : 0);

    const char *source = !device || enter_directory_with(name, device) ? name : device;
    int result = 0;
    if (options_have_scope(options))
        result = mount_detached(config, strlen(source) <= SETTING_MAX ? source : device ?: "bass", settings);
    else if (mount(source, options->mountpoint, device ? "fuseblk.bass" : "fuse.bass", flags,
                   settings) < 0)
        result = -errno;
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

    bool detached = options_have_scope(config->options);
    *visible = g_new(struct visible_mount, 1);
    **visible = (struct visible_mount){
        .config = config,
        .device =
            detached ? device_at(result, "") : device_at(AT_FDCWD, config->options->mountpoint),
        .detached_fd = detached ? result : -1,
        .namespace_fd = take_fd(&namespace_fd),
    };
    return 0;
}

void visible_mount_offer(const struct visible_mount *visible, struct parcel *offer)
{
    parcel_put_number(offer, "overlay.device", visible->device);
    parcel_put_fd(offer, "overlay.namespace", visible->namespace_fd);
}

struct visible_mount *visible_mount_inherit(const struct overlay_config *config,
                                            struct parcel *offer)
{
    struct visible_mount *visible = g_new(struct visible_mount, 1);
    *visible = (struct visible_mount){
        .config = config,
        .device = parcel_number(offer, "overlay.device"),
        .detached_fd = -1,
        .namespace_fd = parcel_take_fd(offer, "overlay.namespace"),
    };
    return visible;
}

dev_t visible_mount_device(const struct visible_mount *visible)
{
    return visible->device;
}

int visible_mount_detached_fd(const struct visible_mount *visible)
{
    return visible->detached_fd;
}

void visible_mount_close_detached(struct visible_mount *visible)
{
    close_fd(&visible->detached_fd);
}

void visible_mount_free(struct visible_mount *visible)
{
    if (!visible)
        return;
    close_fd(&visible->detached_fd);
    close_fd(&visible->namespace_fd);
    g_free(visible);
}
