#include "agent/mount/directory.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>

#include "agent/mount/table.h"
#include "common/util.h"

#ifndef ST_NOSYMFOLLOW
#define ST_NOSYMFOLLOW 0x2000
#endif

static const struct mount_entry *mount_of(const GPtrArray *table, int fd)
{
    struct stat status;
    return fstat(fd, &status) < 0 ? NULL : mount_table_of(table, status.st_dev);
}

int directory_open(const char *path, const char **type, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        return fail(error, -ENOTDIR,
                    "the source %s is not a directory: mount a disk or an image as usual, and "
                    "give BASS that directory",
                    path);
    struct statfs status;
    if (fd < 0 || fstatfs(fd, &status) < 0)
        return fail_errno(error, "cannot open the source directory %s", path);

    if (status.f_type != EXT4_SUPER_MAGIC && status.f_type != XFS_SUPER_MAGIC) {
        g_autoptr(GPtrArray) table = mount_table_read();
        const struct mount_entry *mount = mount_of(table, fd);
        return fail(error, -EMEDIUMTYPE, "the source %s is on %s, and BASS needs ext4 or XFS", path,
                    mount ? mount->type : "another kind of file system");
    }
    *type = status.f_type == XFS_SUPER_MAGIC ? "xfs" : "ext4";
    return take_fd(&fd);
}

int directory_lock(int directory_fd, const char *path, struct error *error)
{
    if (flock(directory_fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno != EWOULDBLOCK)
        return fail_errno(error, "cannot lock %s", path);
    return fail(error, -EBUSY,
                "%s is already mounted by BASS, or locked by another program: see 'bassctl status'",
                path);
}

static unsigned attributes_of(unsigned long flags)
{
    return (flags & ST_RDONLY ? MOUNT_ATTR_RDONLY : 0) |
           (flags & ST_NOSUID ? MOUNT_ATTR_NOSUID : 0) | (flags & ST_NODEV ? MOUNT_ATTR_NODEV : 0) |
           (flags & ST_NOEXEC ? MOUNT_ATTR_NOEXEC : 0) |
           (flags & ST_NOSYMFOLLOW ? MOUNT_ATTR_NOSYMFOLLOW : 0) |
           (flags & ST_NODIRATIME ? MOUNT_ATTR_NODIRATIME : 0) |
           (flags & ST_NOATIME    ? MOUNT_ATTR_NOATIME
            : flags & ST_RELATIME ? MOUNT_ATTR_RELATIME
                                  : MOUNT_ATTR_STRICTATIME);
}

int directory_clone(int directory_fd, const char *fs_options, bool read_only, struct lower *lower,
                    struct error *error)
{
    struct statvfs status;
    if (fstatvfs(directory_fd, &status) < 0)
        return fail_errno(error, "cannot tell how the source is mounted");
    g_auto(FsOptions) options = {0};
    unsigned inherited = attributes_of(status.f_flag | (read_only ? ST_RDONLY : 0));
    int result = fs_options_parse(fs_options, inherited, &options, error);
    if (result < 0)
        return result;

    struct mount_attr change = {
        .attr_set = options.attributes,
        .attr_clr = MOUNT_ATTR__ATIME | (MOUNT_ATTR_NODIRATIME & ~options.attributes),
        .propagation = MS_PRIVATE,
    };
    AUTO_CLOSE int clone =
        open_tree(directory_fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    if (clone < 0 || mount_setattr(clone, "", AT_EMPTY_PATH, &change, sizeof change) < 0)
        return fail_errno(error, "cannot make a private mount of the source%s",
                          errno == EPERM ? " (this needs CAP_SYS_ADMIN)" : "");
    return lower_adopt(take_fd(&clone), options.attributes, lower, error);
}

void directory_add_warnings(int directory_fd, const char *path, GPtrArray *warnings)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_of(table, directory_fd);
    if (mount_has_super_option(mount, "nobarrier"))
        g_ptr_array_add(warnings, g_strdup("the source is mounted with nobarrier: fsync does not "
                                           "flush the disk's cache"));

    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *below = table->pdata[i];
        if (strcmp(below->path, path) != 0 && path_is_within(below->path, path)) {
            g_ptr_array_add(warnings, g_strdup_printf("mounts inside the source, such as %s, do "
                                                      "not show through BASS",
                                                      below->path));
            break;
        }
    }
}
