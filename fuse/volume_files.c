#include "fuse/volume_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "fuse/connection.h"

enum {
    LUN_INODE = FUSE_ROOT_ID + 1,
    CONTROL_INODE
};

static struct volume_files *files_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

void volume_files_answer(void *cookie, enum request_kind kind, int result, const void *data,
                         size_t length)
{
    fuse_req_t request = cookie;
    if (result < 0 || kind == REQUEST_FLUSH || kind == REQUEST_DISCARD)
        fuse_reply_err(request, -result);
    else if (kind == REQUEST_READ)
        fuse_reply_buf(request, data, length);
    else if (kind == REQUEST_WRITE)
        fuse_reply_write(request, length);
    else
        fuse_reply_ioctl(request, 0, NULL, 0);
}

static struct stat describe(fuse_req_t request, fuse_ino_t inode)
{
    return (struct stat){
        .st_ino = inode,
        .st_mode = inode == FUSE_ROOT_ID ? S_IFDIR | 0700 : S_IFREG | 0600,
        .st_nlink = 1,
        .st_size = inode == LUN_INODE ? files_of(request)->channel->size : CHANNEL_MAX_PATCHES,
    };
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
    (void)parent;
    fuse_ino_t inode = strcmp(name, CHANNEL_LUN_NAME) == 0       ? LUN_INODE
                       : strcmp(name, CHANNEL_CONTROL_NAME) == 0 ? CONTROL_INODE
                                                                 : 0;
    struct fuse_entry_param entry = {
        .ino = inode,
        .attr = describe(request, inode),
        .attr_timeout = CONNECTION_FOREVER_SECONDS,
        .entry_timeout = CONNECTION_FOREVER_SECONDS,
    };
    fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)info;
    struct stat status = describe(request, inode);
    fuse_reply_attr(request, &status, CONNECTION_FOREVER_SECONDS);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
    (void)inode;
    files_of(request)->client_arrived = true;
    info->direct_io = 1;
    /* Closing must never wait for us: it happens in forks, and in exits. */
    info->noflush = 1;
    fuse_reply_open(request, info);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    (void)info;
    disk_read(files_of(request)->disk, request, offset, inode == LUN_INODE ? size : 0);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    (void)info;
    if (inode == LUN_INODE)
        disk_write(files_of(request)->disk, request, offset, (const uint8_t *)data, size);
    else
        disk_patch(files_of(request)->disk, request, (const uint8_t *)data, size);
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int data_only,
                     struct fuse_file_info *info)
{
    (void)inode, (void)data_only, (void)info;
    disk_flush(files_of(request)->disk, request, REQUEST_FLUSH);
}

/* Refused, the kernel writes the zeros itself. ENOSYS would refuse all modes for good. */
static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
    (void)info;
    if (inode == LUN_INODE && (mode & FALLOC_FL_PUNCH_HOLE))
        disk_discard(files_of(request)->disk, request, offset, length);
    else
        fuse_reply_err(request, EOPNOTSUPP);
}

/* The loop driver offers discards only if its file's statfs succeeds, so fstrim knows at once. */
static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
    (void)inode;
    if (disk_takes_discards(files_of(request)->disk))
        fuse_reply_statfs(request, &(struct statvfs){.f_bsize = 512, .f_namemax = NAME_MAX});
    else
        fuse_reply_err(request, EOPNOTSUPP);
}

static void on_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, void *argument,
                     struct fuse_file_info *info, unsigned flags, const void *input,
                     size_t input_size, size_t output_size)
{
    (void)argument, (void)info, (void)flags, (void)output_size;
    struct volume_files *files = files_of(request);
    struct binding binding;
    if (inode != CONTROL_INODE)
        command = 0;

    /* Not fsync, which would hold the inode's lock against patches and other flushes. */
    if (command == CHANNEL_FLUSH) {
        disk_flush(files->disk, request, REQUEST_CLIENT_FLUSH);
        return;
    }
    if (command == CHANNEL_GROW) {
        disk_grow(files->disk, request);
        return;
    }
    if (command == CHANNEL_BIND && input_size == sizeof binding) {
        memcpy(&binding, input, sizeof binding);
        disk_bind(files->disk, &binding);
    } else if (command == CHANNEL_STOP) {
        files->stop_asked = true;
    } else {
        fuse_reply_err(request, ENOTTY);
        return;
    }
    fuse_reply_ioctl(request, 0, NULL, 0);
}

const struct fuse_lowlevel_ops volume_files_operations = {
    .init = connection_tune,
    .lookup = on_lookup,
    .getattr = on_getattr,
    .open = on_open,
    .read = on_read,
    .write = on_write,
    .fsync = on_fsync,
    .fallocate = on_fallocate,
    .statfs = on_statfs,
    .ioctl = on_ioctl,
};
