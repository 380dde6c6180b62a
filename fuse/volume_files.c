#include "fuse/volume_files.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#include "fuse/connection.h"

/* The kernel keeps these numbers across a restart. */
enum {
    LUN_INODE = FUSE_ROOT_ID + 1,
    CONTROL_INODE
};

/* A process has one volume, and an answer knows only its request. */
static unsigned unanswered;

bool volume_files_are_idle(void)
{
    return unanswered == 0;
}

static struct volume_files *files_of(fuse_req_t request)
{
    return fuse_req_userdata(request);
}

/* Each answer to a submitted request comes by here. Returns whether it has been given. */
static bool reply_error(fuse_req_t request, int result)
{
    unanswered--;
    if (result < 0)
        fuse_reply_err(request, -result);
    return result < 0;
}

static void reply_data(void *cookie, int result, const void *data, size_t length)
{
    if (!reply_error(cookie, result))
        fuse_reply_buf(cookie, data, length);
}

static void reply_written(void *cookie, int result, const void *data, size_t length)
{
    (void)data;
    if (!reply_error(cookie, result))
        fuse_reply_write(cookie, length);
}

static void reply_status(void *cookie, int result, const void *data, size_t length)
{
    (void)data, (void)length;
    if (!reply_error(cookie, result))
        fuse_reply_err(cookie, 0);
}

static void reply_ioctl(void *cookie, int result, const void *data, size_t length)
{
    (void)data, (void)length;
    if (!reply_error(cookie, result))
        fuse_reply_ioctl(cookie, 0, NULL, 0);
}

static void submit(fuse_req_t cookie, request_reply *reply, struct request request)
{
    request.reply = reply;
    request.cookie = cookie;
    unanswered++;
    volume_submit(files_of(cookie)->volume, request, now_us());
}

static struct stat describe(fuse_req_t request, fuse_ino_t inode)
{
    return (struct stat){
        .st_ino = inode,
        .st_mode = inode == FUSE_ROOT_ID ? S_IFDIR | 0700 : S_IFREG | 0600,
        .st_nlink = 1,
        .st_size = inode == LUN_INODE ? files_of(request)->lun->size : CHANNEL_MAX_PATCHES,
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
    submit(request, reply_data,
           (struct request){
               .kind = REQUEST_READ, .offset = offset, .length = inode == LUN_INODE ? size : 0});
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    (void)info;
    submit(request, reply_written,
           (struct request){.kind = inode == LUN_INODE ? REQUEST_WRITE : REQUEST_PATCH,
                            .offset = offset,
                            .length = size,
                            .data = (const uint8_t *)data});
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int data_only,
                     struct fuse_file_info *info)
{
    (void)data_only, (void)info;
    if (inode == LUN_INODE && flush_watch_take_verdict(&files_of(request)->flush_watch))
        submit(request, reply_status, (struct request){.kind = REQUEST_BARRIER});
    else
        submit(request, reply_status, (struct request){.kind = REQUEST_FLUSH});
}

/* Refused, the kernel writes the zeros itself. ENOSYS would refuse all modes for good. */
static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
                         struct fuse_file_info *info)
{
    (void)info;
    if (inode == LUN_INODE && (mode & FALLOC_FL_PUNCH_HOLE))
        submit(request, reply_status,
               (struct request){.kind = REQUEST_DISCARD, .offset = offset, .length = length});
    else
        fuse_reply_err(request, EOPNOTSUPP);
}

/* The loop driver offers discards only if its file's statfs succeeds, so fstrim knows at once. */
static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
    (void)inode;
    if (files_of(request)->lun->discards)
        fuse_reply_statfs(request, &(struct statvfs){.f_bsize = 512, .f_namemax = NAME_MAX});
    else
        fuse_reply_err(request, EOPNOTSUPP);
}

bool volume_files_watch_device(struct volume_files *files, const struct binding *binding)
{
    delta_features_start(&files->features, binding);
    return flush_watch_start(&files->flush_watch, binding);
}

static void on_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned command, void *argument,
                     struct fuse_file_info *info, unsigned flags, const void *input,
                     size_t input_size, size_t output_size)
{
    (void)argument, (void)info, (void)flags, (void)output_size;
    struct volume_files *files = files_of(request);
    struct binding binding;
    struct channel_range range;
    if (inode != CONTROL_INODE)
        command = 0;

    /* Not fsync, which would hold the inode's lock against patches and other flushes. */
    if (command == CHANNEL_FLUSH) {
        submit(request, reply_ioctl, (struct request){.kind = REQUEST_FLUSH});
        return;
    }
    if (command == CHANNEL_GROW) {
        submit(request, reply_ioctl, (struct request){.kind = REQUEST_GROW});
        return;
    }
    if (command == CHANNEL_FETCH && input_size == sizeof range) {
        memcpy(&range, input, sizeof range);
        submit(request, reply_ioctl,
               (struct request){
                   .kind = REQUEST_FETCH, .offset = range.offset, .length = range.length});
        return;
    }
    if ((command == CHANNEL_KEEP || command == CHANNEL_DROP) && input_size == sizeof range) {
        memcpy(&range, input, sizeof range);
        int result = (command == CHANNEL_KEEP ? volume_keep_range : volume_drop_range)(
            files->volume, range.offset, range.length);
        if (result < 0)
            fuse_reply_err(request, -result);
        else
            fuse_reply_ioctl(request, 0, NULL, 0);
        return;
    }
    if (command == CHANNEL_BIND && input_size == sizeof binding) {
        memcpy(&binding, input, sizeof binding);
        volume_set_superblock(files->volume, &binding);
        if (binding.loop_device && volume_files_watch_device(files, &binding))
            volume_expect_barriers(files->volume);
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
