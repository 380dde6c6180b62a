#include "fuse/overlay/attributes.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "fuse/connection.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/collector.h"
#include "fuse/overlay/outside.h"

#define SHARED_TIMEOUT 1.0
#define MAPPED_TIMEOUT 0.004 /* about the tick of the clock that times come from */

#define SET_OWNER (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)
#define SET_TIMES (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)
#define SET_ANYTHING (FUSE_SET_ATTR_MODE | FUSE_SET_ATTR_SIZE | SET_OWNER | SET_TIMES)

double attributes_timeout(const struct overlay *overlay, const struct node *node)
{
    if (node && may_change_outside(overlay, node))
        return 0;
    if (node && node->may_be_mapped)
        return MAPPED_TIMEOUT;
    return overlay->exclusive ? CONNECTION_FOREVER_SECONDS : SHARED_TIMEOUT;
}

void attributes_invalidate(struct overlay *overlay, const struct node *node)
{
    /* With a negative offset this leaves the pages alone, and so waits for no lock. */
    fuse_lowlevel_notify_inval_inode(overlay->kernel.session, node_id(node), -1, 0);
}

/* Groups beyond the first come from /proc. A caller who cannot be seen there has none. */
static bool caller_is_in_group(fuse_req_t request, gid_t group)
{
    struct identity caller = caller_of(request);
    if (caller.uid == 0 || caller.gid == group)
        return true;
    gid_t *groups = g_new(gid_t, NGROUPS_MAX);
    bool found = false;
    for (int i = fuse_req_getgroups(request, NGROUPS_MAX, groups); i > 0; i--)
        found |= groups[i - 1] == group;
    g_free(groups);
    return found;
}

static int change_mode(const struct node *node, mode_t mode)
{
    struct fd_path path = lower_path(node->fd);
    return chmod(path.text, mode & ~S_IFMT) < 0 ? -errno : 0;
}

static mode_t mode_without_set_id(fuse_req_t request, const struct stat *status)
{
    mode_t mode = status->st_mode;
    if (S_ISDIR(mode))
        return mode;
    if (mode & S_ISGID && (mode & S_IXGRP || !caller_is_in_group(request, status->st_gid)))
        mode &= ~S_ISGID;
    return mode & ~S_ISUID;
}

int attributes_drop_set_id(fuse_req_t request, struct node *node)
{
    struct stat status;
    if (fstat(node->fd, &status) < 0)
        return -errno;
    mode_t mode = mode_without_set_id(request, &status);
    if (mode == status.st_mode)
        return 0;
    int result = change_mode(node, mode);
    attributes_invalidate(overlay_of(request), node);
    return result;
}

static int read_attributes(struct overlay *overlay, fuse_ino_t id, struct stat *status,
                           double *timeout, struct timespec *birth)
{
    AUTO_RELEASE struct node *node = NULL;
    int result = nodes_use(&overlay->nodes, id, ACCESS_PATH, &node);
    if (result != 0)
        return result;
    struct statx extended;
    if (birth && statx(node->fd, "", AT_EMPTY_PATH, STATX_BTIME, &extended) == 0 &&
        extended.stx_mask & STATX_BTIME)
        *birth = (struct timespec){extended.stx_btime.tv_sec, extended.stx_btime.tv_nsec};
    result = node_stat(node, status);
    *timeout = attributes_timeout(overlay, node);
    return result;
}

int attributes_with_birth_time(void *userdata, fuse_ino_t id, struct stat *status, double *timeout,
                               struct timespec *birth)
{
    return read_attributes(userdata, id, status, timeout, birth);
}

static void reply_attributes(fuse_req_t request, int result, const struct stat *status,
                             double timeout)
{
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_attr(request, status, timeout);
}

static void on_getattr(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)info;
    struct stat status;
    double timeout = 0;
    int result = read_attributes(overlay_of(request), id, &status, &timeout, NULL);
    reply_attributes(request, result, &status, timeout);
}

static struct timespec time_to_set(struct timespec given, int fields, int field, int now_field)
{
    if (fields & now_field)
        return (struct timespec){.tv_nsec = UTIME_NOW};
    return fields & field ? given : (struct timespec){.tv_nsec = UTIME_OMIT};
}

static int change_owner(fuse_req_t request, struct node *node, const struct stat *wanted,
                        int fields)
{
    uid_t uid = fields & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
    gid_t gid = fields & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;
    /* Whether the caller may keep set-group-ID depends on the group before the change. */
    int result = attributes_drop_set_id(request, node);
    return result ?: fchownat(node->fd, "", uid, gid, AT_EMPTY_PATH) < 0 ? -errno : 0;
}

/*
 * An empty request comes before a write to a set-ID file, or is chown(-1, -1), which also takes
 * the bits away. For that one, the kernel leaves it to us to turn away a stranger.
 */
static int serve_empty_request(fuse_req_t request, struct node *node, const struct stat *wanted)
{
    struct stat status;
    if (fstat(node->fd, &status) < 0)
        return -errno;
    uid_t caller = caller_of(request).uid;
    if (node->writing_opens == 0 && caller != 0 && caller != status.st_uid &&
        mode_without_set_id(request, &status) != status.st_mode)
        return -EPERM;
    return change_owner(request, node, wanted, 0);
}

static int change_metadata(fuse_req_t request, struct node *node, const struct stat *wanted,
                           int fields)
{
    int result = identity_assume(caller_of(request));
    if (result == 0 && !(fields & SET_ANYTHING))
        result = serve_empty_request(request, node, wanted);
    if (result == 0 && fields & SET_OWNER)
        result = change_owner(request, node, wanted, fields);
    if (result == 0 && fields & FUSE_SET_ATTR_MODE)
        result = change_mode(node, wanted->st_mode);
    if (result < 0 || !(fields & SET_TIMES))
        return result;

    const struct timespec times[] = {
        time_to_set(wanted->st_atim, fields, FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW),
        time_to_set(wanted->st_mtim, fields, FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW),
    };
    return utimensat(node->fd, "", times, AT_EMPTY_PATH) < 0 ? -errno : 0;
}

static int change_size(fuse_req_t request, struct node *node, off_t size)
{
    /* XFS trusts the shared descriptor, which may be older than chattr. */
    struct statx status;
    if (statx(node->fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
        status.stx_attributes & STATX_ATTR_IMMUTABLE)
        return -EPERM;
    int result = identity_assume(caller_of(request));
    if (result == 0 && kernel_drops_set_id())
        result = attributes_drop_set_id(request, node);
    return result ?: absorber_truncate(node_absorber(node, overlay_of(request)->flusher), size);
}

static int change_attributes(fuse_req_t request, fuse_ino_t id, const struct stat *wanted,
                             int fields, struct stat *status, double *timeout)
{
    struct overlay *overlay = overlay_of(request);
    bool resize = fields & FUSE_SET_ATTR_SIZE;
    AUTO_RELEASE struct node *node = NULL;
    int result = nodes_use(&overlay->nodes, id, resize ? ACCESS_WRITE : ACCESS_PATH, &node);
    if (result != 0 || (resize && (result = change_size(request, node, wanted->st_size)) < 0))
        return result;

    /* Stores that arrived later would count as new, and undo the time. */
    if (fields & FUSE_SET_ATTR_MTIME && !(fields & FUSE_SET_ATTR_MTIME_NOW) && !resize)
        collector_collect_for(overlay->collector, overlay->workers, node);
    if ((fields & SET_ANYTHING) != FUSE_SET_ATTR_SIZE) {
        struct absorber *absorber = node->absorber;
        absorber_begin(absorber);
        result = change_metadata(request, node, wanted, fields);
        absorber_end(absorber);
    }
    result = result ?: node_stat(node, status);
    if (result == 0 && fields & (FUSE_SET_ATTR_SIZE | FUSE_SET_ATTR_MTIME))
        outside_note_known(overlay, node, status);
    *timeout = attributes_timeout(overlay, node);
    return result;
}

static void on_setattr(fuse_req_t request, fuse_ino_t id, struct stat *wanted, int fields,
                       struct fuse_file_info *info)
{
    (void)info;
    struct stat status;
    double timeout = 0;
    int result = change_attributes(request, id, wanted, fields, &status, &timeout);
    reply_attributes(request, result, &status, timeout);
}

/* The node matters: a directory with a project quota shows that as its size. */
static int read_usage(fuse_req_t request, fuse_ino_t id, struct statvfs *usage)
{
    AUTO_RELEASE struct node *node = NULL;
    int fd = use_node(request, id, &node) == 0 ? node->fd : overlay_of(request)->lower_fd;
    return fstatvfs(fd, usage) < 0 ? -errno : 0;
}

static void on_statfs(fuse_req_t request, fuse_ino_t id)
{
    struct statvfs usage;
    int result = read_usage(request, id, &usage);
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_statfs(request, &usage);
}

void attributes_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->getattr = on_getattr;
    operations->setattr = on_setattr;
    operations->statfs = on_statfs;
}
