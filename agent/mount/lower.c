#include "agent/mount/lower.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "agent/config/words.h"
#include "common/util.h"

/* Kernel interfaces whose headers come with other packages, or clash with <sys/mount.h>. */
struct xfs_geometry {
    uint32_t block_size;
    uint32_t unused_sizes[6];
    uint32_t inode_percent;
    uint64_t data_blocks;
    uint64_t unused[9];
};

struct xfs_growth {
    uint64_t data_blocks;
    uint32_t inode_percent;
};

#define IOCTL_XFS_GEOMETRY _IOR('X', 100, struct xfs_geometry)
#define IOCTL_XFS_GROW _IOW('X', 110, struct xfs_growth)
#define IOCTL_EXT4_RESIZE _IOW('f', 16, uint64_t)
#define IOCTL_FREEZE _IOWR('X', 119, int)
#define IOCTL_THAW _IOWR('X', 120, int)
#define IOCTL_SHUT_DOWN _IOR('X', 125, uint32_t)
#define SHUT_DOWN_AFTER_FLUSH 0
#define SHUT_DOWN_AT_ONCE 2

/* The kernel's own account of the call that has just failed, or else that of errno. */
static char *context_complaint(int context)
{
    char *complaint = g_strdup(strerror(errno));
    char line[256];
    for (ssize_t length; (length = read(context, line, sizeof line - 1)) > 0;) {
        line[length] = '\0';
        if (g_str_has_prefix(line, "e ")) {
            g_free(complaint);
            complaint = g_strchomp(g_strdup(line + 2));
        }
    }
    return complaint;
}

static int set_word(int context, const char *word)
{
    g_autofree char *name = NULL, *value = NULL;
    word_split(word, &name, &value);
    return fsconfig(context, value ? FSCONFIG_SET_STRING : FSCONFIG_SET_FLAG, name, value, 0);
}

static int context_open(const char *type, const struct fs_options *options, struct error *error)
{
    AUTO_CLOSE int context = fsopen(type, FSOPEN_CLOEXEC);
    if (context < 0 && errno == ENODEV)
        return fail(error, -ENODEV, "this kernel has no %s: load its module", type);
    /* An ext4 superblock can make nobarrier the default, and then fsync would flush nothing. */
    if (context < 0 || (strcmp(type, "ext4") == 0 && set_word(context, "barrier") < 0) ||
        (options->attributes & MOUNT_ATTR_RDONLY && set_word(context, "ro") < 0))
        return fail_errno(error, "cannot prepare to mount %s%s", type,
                          errno == EPERM ? " (this needs CAP_SYS_ADMIN)" : "");

    for (char **word = options->words; word && *word; word++) {
        if (set_word(context, *word) < 0) {
            g_autofree char *complaint = context_complaint(context);
            return fail(error, -EINVAL, "%s does not take '%s' in fs-options (%s)", type, *word,
                        complaint);
        }
    }
    return take_fd(&context);
}

int lower_check(const char *type, const struct fs_options *options, struct error *error)
{
    AUTO_CLOSE int context = context_open(type, options, error);
    return MIN(context, 0);
}

int lower_adopt(int mount_fd, unsigned attributes, struct lower *lower, struct error *error)
{
    AUTO_CLOSE int mount = mount_fd;
    int root_fd = openat(mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return fail_errno(error, "cannot open the root of the file system");
    *lower = (struct lower){take_fd(&mount), root_fd, attributes};
    return 0;
}

int lower_mount(const char *device, const char *type, const struct fs_options *options,
                struct lower *lower, struct error *error)
{
    AUTO_CLOSE int context = context_open(type, options, error);
    if (context < 0)
        return context;
    if (fsconfig(context, FSCONFIG_SET_STRING, "source", device, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0) {
        int code = error_negative(-errno);
        g_autofree char *complaint = context_complaint(context);
        return fail(error, code, "cannot mount the %s file system (%s): %s", type, complaint,
                    code == -EROFS ? "its journal needs recovery, so mount it once without ro, or "
                                     "add fs-options=norecovery"
                                   : "dmesg has the reason; to repair it, use 'bassctl attach'");
    }
    int mount_fd = fsmount(context, FSMOUNT_CLOEXEC, options->attributes);
    if (mount_fd < 0)
        return fail_errno(error, "cannot mount the %s file system", type);
    return lower_adopt(mount_fd, options->attributes, lower, error);
}

int lower_join(const char *device, const char *type, struct lower *lower, struct error *error)
{
    /* The kernel shares a superblock only with a mount that agrees on being read-only. */
    struct fs_options writable = {0}, read_only = {.attributes = MOUNT_ATTR_RDONLY};
    int result = lower_mount(device, type, &writable, lower, error);
    if (result == -EBUSY || result == -EACCES)
        result = lower_mount(device, type, &read_only, lower, error);
    return result;
}

void lower_close(struct lower *lower)
{
    close_fd(&lower->root_fd);
    close_fd(&lower->mount_fd);
}

int lower_set_read_only(const struct lower *lower, bool read_only)
{
    AUTO_CLOSE int context = fspick(lower->root_fd, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    if (context < 0 || set_word(context, read_only ? "ro" : "rw") < 0 ||
        fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0)
        return -errno;
    return 0;
}

int lower_shut_down(const struct lower *lower, bool flush)
{
    uint32_t how = flush ? SHUT_DOWN_AFTER_FLUSH : SHUT_DOWN_AT_ONCE;
    return ioctl(lower->root_fd, IOCTL_SHUT_DOWN, &how) < 0 ? -errno : 0;
}

int lower_freeze(int root_fd)
{
    return ioctl(root_fd, IOCTL_FREEZE, 0) < 0 ? -errno : 0;
}

int lower_thaw(int root_fd)
{
    return ioctl(root_fd, IOCTL_THAW, 0) < 0 && errno != EINVAL ? -errno : 0;
}

static int grow_xfs(int root_fd, uint64_t size)
{
    struct xfs_geometry geometry;
    if (ioctl(root_fd, IOCTL_XFS_GEOMETRY, &geometry) < 0)
        return -1;
    struct xfs_growth growth = {size / geometry.block_size, geometry.inode_percent};
    return growth.data_blocks > geometry.data_blocks ? ioctl(root_fd, IOCTL_XFS_GROW, &growth) : 0;
}

static int grow_ext4(int root_fd, uint64_t size)
{
    struct statfs status;
    if (fstatfs(root_fd, &status) < 0)
        return -1;
    uint64_t blocks = size / (uint64_t)status.f_bsize;
    return ioctl(root_fd, IOCTL_EXT4_RESIZE, &blocks);
}

int lower_grow(const struct lower *lower, const char *type, uint64_t size, struct error *error)
{
    bool xfs = strcmp(type, "xfs") == 0;
    if ((xfs ? grow_xfs : grow_ext4)(lower->root_fd, size) == 0)
        return 0;
    return fail_errno(error, "cannot grow the %s file system%s", type,
                      !xfs && errno == EPERM
                          ? " (bassd needs CAP_SYS_RESOURCE, and the file system no errors)"
                          : "");
}
