#include "fuse/mailbox_file.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/log.h"
#include "fuse/connection.h"

#define MAILBOX_SIZE MIB
#define LOG_INTERVAL_US (10 * US_PER_SECOND)

struct mailbox_file {
    char *path;
    struct receiver *receiver;
    struct fuse_session *session;
    struct fuse_buf request;
    uint64_t quiet_until_us;
};

static const char *const result_names[] = {
    [WIRE_DONE] = "done",          [WIRE_MALFORMED] = "malformed",
    [WIRE_STALE] = "stale",        [WIRE_HASH_MISMATCH] = "hash mismatch",
    [WIRE_IO_ERROR] = "I/O error",
};

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)info;
    struct stat status = {
        .st_ino = inode,
        .st_mode = S_IFREG | 0600,
        .st_nlink = 1,
        .st_size = MAILBOX_SIZE,
    };
    fuse_reply_attr(request, &status, CONNECTION_FOREVER_SECONDS);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)inode;
    /* A page cache would cut messages up, answer them early, and keep an old status page. */
    info->direct_io = 1;
    fuse_reply_open(request, info);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    (void)inode, (void)info;
    struct mailbox_file *file = fuse_req_userdata(request);
    uint8_t page[WIRE_STATUS_SIZE];
    struct wire_status status = receiver_status(file->receiver);
    wire_put_status(page, &status);

    uint64_t start = MIN((uint64_t)offset, MAILBOX_SIZE);
    size = MIN(size, MAILBOX_SIZE - start);
    char *content = g_malloc0(size + 1);
    if (start < sizeof page)
        memcpy(content, page + start, MIN(size, sizeof page - start));
    fuse_reply_buf(request, content, size);
    g_free(content);
}

/* A wrong hash is routine, and the store logs its own errors. A sender must not flood the log. */
static void report(struct mailbox_file *file, enum wire_result result)
{
    if (result == WIRE_HASH_MISMATCH || result == WIRE_IO_ERROR || now_us() < file->quiet_until_us)
        return;
    file->quiet_until_us = now_us() + LOG_INTERVAL_US;
    if (result == WIRE_STALE)
        log_warning("refused a message from an older connection");
    else
        log_warning("refused a write to %s that is not a valid message", file->path);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    (void)inode, (void)info;
    struct mailbox_file *file = fuse_req_userdata(request);
    log_debug("mailbox: a write of %zu bytes at offset %jd", size, (intmax_t)offset);
    uint64_t start_us = now_us();
    enum wire_result result =
        offset == 0 ? receiver_take(file->receiver, (const uint8_t *)data, size) : WIRE_MALFORMED;
    log_debug("mailbox: answered after %" PRIu64 " us: %s", now_us() - start_us,
              result_names[result]);
    if (result == WIRE_DONE) {
        fuse_reply_write(request, size);
        return;
    }
    report(file, result);
    fuse_reply_err(request, EIO);
}

static const struct fuse_lowlevel_ops operations = {
    .init = connection_tune,
    .getattr = on_getattr,
    .open = on_open,
    .read = on_read,
    .write = on_write,
};

static int prepare_mount_point(const char *path, struct error *error)
{
    /* Unlike stat(), statfs() is never answered from the kernel's cache. */
    struct statfs file_system;
    while (statfs(path, &file_system) < 0 && (errno == ENOTCONN || errno == ECONNABORTED))
        if (umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) < 0)
            return fail_errno(error, "cannot clear the stale mount on %s", path);

    if (mknod(path, S_IFREG | 0600, 0) < 0 && errno != EEXIST)
        return fail_errno(error, "cannot create the mailbox %s", path);
    struct statx status;
    if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_TYPE | STATX_SIZE, &status) < 0)
        return fail_errno(error, "cannot use %s as the mailbox", path);
    if (status.stx_attributes & STATX_ATTR_MOUNT_ROOT)
        return fail(error, -EBUSY, "%s is in use: something is mounted on it", path);
    if (!S_ISREG(status.stx_mode) || status.stx_size != 0)
        return fail(error, -EEXIST,
                    "the mailbox %s must be a new or empty file (the volume comes first)", path);
    return 0;
}

int mailbox_file_mount(const char *path, struct receiver *receiver, struct mailbox_file **mounted,
                       struct error *error)
{
    AUTO_CLOSE int fuse_fd = connection_open(error);
    if (fuse_fd < 0)
        return fuse_fd;
    AUTO_CLOSE int mount_fd = connection_mount(fuse_fd, "bass-mailbox", S_IFREG, error);
    if (mount_fd < 0)
        return mount_fd;
    int result = prepare_mount_point(path, error);
    if (result < 0)
        return result;

    g_autofree struct mailbox_file *file = g_new0(struct mailbox_file, 1);
    file->receiver = receiver;
    file->session = connection_session(fuse_fd, &operations, file);
    if (!file->session)
        return fail(error, -EIO, "cannot start a FUSE session");
    take_fd(&fuse_fd);
    if (move_mount(mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0) {
        result = fail_errno(error, "cannot mount the mailbox on %s", path);
        fuse_session_destroy(file->session);
        return result;
    }
    file->path = g_strdup(path);
    *mounted = g_steal_pointer(&file);
    return 0;
}

int mailbox_file_fd(const struct mailbox_file *file)
{
    return fuse_session_fd(file->session);
}

int mailbox_file_serve(struct mailbox_file *file)
{
    int result = connection_serve_one(file->session, &file->request);
    return MIN(result, 0);
}

bool mailbox_file_is_mounted(const struct mailbox_file *file)
{
    return !fuse_session_exited(file->session);
}

void mailbox_file_unmount(struct mailbox_file *file)
{
    if (!file)
        return;
    /* The iSCSI target may hold the file open for long; from now on its I/O fails. */
    bool attached = mailbox_file_is_mounted(file);
    fuse_session_destroy(file->session);
    if (attached)
        umount2(file->path, MNT_DETACH | UMOUNT_NOFOLLOW);
    free(file->request.mem);
    g_free(file->path);
    g_free(file);
}
