#include "fuse/mailbox_file.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <poll.h>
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
    uint64_t quiet_until_us;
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

/* A wrong hash is routine. The rest is logged, but a sender must not be able to flood the log. */
static void report(struct mailbox_file *file, enum wire_result result)
{
    if (result == WIRE_HASH_MISMATCH || now_us() < file->quiet_until_us)
        return;
    file->quiet_until_us = now_us() + LOG_INTERVAL_US;
    if (result == WIRE_IO_ERROR)
        log_error("I/O on the volume failed: %s",
                  strerror((int)receiver_status(file->receiver).error_number));
    else if (result == WIRE_STALE)
        log_warning("refused a message from an older connection");
    else
        log_warning("refused a write to %s that is not a valid message", file->path);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    (void)inode, (void)info;
    struct mailbox_file *file = fuse_req_userdata(request);
    enum wire_result result =
        offset == 0 ? receiver_take(file->receiver, (const uint8_t *)data, size) : WIRE_MALFORMED;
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
            return fail_errno(error, "cannot clear the dead mount on %s", path);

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

int mailbox_file_serve(struct mailbox_file *file, int stop_fd)
{
    struct pollfd watched[] = {{fuse_session_fd(file->session), POLLIN, 0}, {stop_fd, POLLIN, 0}};
    struct fuse_buf buffer = {0};
    int result = 0;
    while (result >= 0 && !watched[1].revents && !fuse_session_exited(file->session)) {
        if (poll(watched, G_N_ELEMENTS(watched), -1) < 0 && errno != EINTR)
            result = -errno;
        else if (watched[0].revents)
            result = connection_serve_one(file->session, &buffer);
    }
    free(buffer.mem);
    return MIN(result, 0);
}

void mailbox_file_unmount(struct mailbox_file *file)
{
    if (!file)
        return;
    /* The iSCSI target may hold the file open for long; from now on its I/O fails. */
    bool attached = !fuse_session_exited(file->session);
    fuse_session_destroy(file->session);
    if (attached)
        umount2(file->path, MNT_DETACH | UMOUNT_NOFOLLOW);
    g_free(file->path);
    g_free(file);
}
