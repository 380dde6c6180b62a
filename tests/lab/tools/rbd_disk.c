/*
 * The benchmarks' baseline on Ceph: rbd_disk CEPH_CONF POOL IMAGE FILE
 *
 * It serves the image as FILE, for a loop device. Each request is one call of librbd, many are in
 * flight, and librbd's own thread answers it. librbd takes its settings from CEPH_ARGS too.
 */
#include <glib.h>
#include <rbd/librbd.h>

#include "tests/lab/disk_file.h"

static rbd_image_t image;

struct command {
    fuse_req_t request;
    enum {
        READ,
        WRITE,
        FLUSH
    } kind;
    size_t length;
    char bytes[]; /* of a read; librbd copies those of a write */
};

static void require_ceph(int result, const char *what)
{
    require(result >= 0, what, strerror(-result));
}

static void on_answer(rbd_completion_t completion, void *context)
{
    g_autofree struct command *command = context;
    if (rbd_aio_get_return_value(completion) < 0)
        fuse_reply_err(command->request, EIO);
    else if (command->kind == READ)
        fuse_reply_buf(command->request, command->bytes, command->length);
    else if (command->kind == WRITE)
        fuse_reply_write(command->request, command->length);
    else
        fuse_reply_err(command->request, 0);
    rbd_aio_release(completion);
}

static rbd_completion_t new_command(struct command wanted)
{
    struct command *command = g_malloc(sizeof *command + (wanted.kind == READ ? wanted.length : 0));
    *command = wanted;
    rbd_completion_t completion;
    require_ceph(rbd_aio_create_completion(command, on_answer, &completion), "a completion");
    return completion;
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
                    struct fuse_file_info *info)
{
    (void)inode, (void)info;
    rbd_completion_t completion = new_command((struct command){request, READ, size});
    struct command *command = rbd_aio_get_arg(completion);
    require_ceph(rbd_aio_read(image, offset, size, command->bytes, completion), "read");
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
                     off_t offset, struct fuse_file_info *info)
{
    (void)inode, (void)info;
    rbd_completion_t completion = new_command((struct command){request, WRITE, size});
    require_ceph(rbd_aio_write(image, offset, size, data, completion), "write");
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int data_only,
                     struct fuse_file_info *info)
{
    (void)inode, (void)data_only, (void)info;
    require_ceph(rbd_aio_flush(image, new_command((struct command){request, FLUSH, 0})), "flush");
}

static uint64_t open_image(const char *conf, const char *pool_name, const char *name)
{
    rados_t cluster;
    rados_ioctx_t pool;
    uint64_t size;
    require_ceph(rados_create(&cluster, NULL), "librados");
    require_ceph(rados_conf_read_file(cluster, conf), conf);
    require_ceph(rados_conf_parse_env(cluster, NULL), "CEPH_ARGS");
    require_ceph(rados_connect(cluster), "the cluster");
    require_ceph(rados_ioctx_create(cluster, pool_name, &pool), pool_name);
    require_ceph(rbd_open(pool, name, &image, NULL), name);
    require_ceph(rbd_lock_acquire(image, RBD_LOCK_MODE_EXCLUSIVE), name);
    require_ceph(rbd_get_size(image, &size), name);
    return size;
}

int main(int argc, char **argv)
{
    static struct disk_file file;
    if (argc != 5) {
        fputs("usage: rbd_disk CEPH_CONF POOL IMAGE FILE\n", stderr);
        return 2;
    }
    file.size = open_image(argv[1], argv[2], argv[3]);
    struct fuse_session *session = disk_file_mount(
        &file, (struct fuse_lowlevel_ops){.read = on_read, .write = on_write, .fsync = on_fsync},
        argv[4]);
    while (!fuse_session_exited(session)) {
        disk_file_await(&file, &(struct pollfd){fuse_session_fd(session), POLLIN, 0}, 1);
        disk_file_serve(session);
    }
    return EXIT_SUCCESS;
}
