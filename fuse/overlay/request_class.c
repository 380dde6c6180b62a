#include "fuse/overlay/request_class.h"

#include <linux/fs.h>

#include "common/ring.h"
#include "common/util.h"

#define LARGE_WRITE_BYTES (16 * KIB)

/*
 * These add up to 672, which leaves 352 of WORKERS_MAX_THREADS to the free class. With requests of
 * at most 256 KiB, the buffers of writes that have a thread take 4 + 16 + 8 MiB at most.
 */
const struct request_limits request_limits[PARKED_CLASSES] = {
    [REQUEST_CHANGE] = {"change", 256, true},
    [REQUEST_LARGE_WRITE] = {"large write", 64, true},
    [REQUEST_WRITEBACK] = {"writeback", 32, true},
    [REQUEST_FORGET] = {"forget", 32, true},
    [REQUEST_SYNC] = {"sync", 256, false},
    [REQUEST_SEEK] = {"seek", 32, false},
};

static enum request_class class_of_write(const struct fuse_write_in *write)
{
    if (write->write_flags & FUSE_WRITE_CACHE)
        return REQUEST_WRITEBACK;
    return write->size > LARGE_WRITE_BYTES ? REQUEST_LARGE_WRITE : REQUEST_CHANGE;
}

static uint32_t ioctl_of(const struct fuse_in_header *request)
{
    return request->opcode == FUSE_IOCTL ? ((const struct fuse_ioctl_in *)(request + 1))->cmd : 0;
}

bool request_is_ring_call(const struct fuse_in_header *request)
{
    return _IOC_TYPE(ioctl_of(request)) == RING_IOCTL_TYPE;
}

bool request_changes_metadata(const struct fuse_in_header *request)
{
    switch (request->opcode) {
    case FUSE_IOCTL:
        return ioctl_of(request) == FS_IOC_SETFLAGS || ioctl_of(request) == FS_IOC_FSSETXATTR;
    case FUSE_CREATE:
    case FUSE_TMPFILE:
    case FUSE_MKNOD:
    case FUSE_MKDIR:
    case FUSE_SYMLINK:
    case FUSE_LINK:
    case FUSE_UNLINK:
    case FUSE_RMDIR:
    case FUSE_RENAME:
    case FUSE_RENAME2:
    case FUSE_SETATTR:
    case FUSE_SETXATTR:
    case FUSE_REMOVEXATTR:
        return true;
    default:
        return false;
    }
}

enum request_class request_class_of(const struct fuse_in_header *request)
{
    if (request_changes_metadata(request))
        return REQUEST_CHANGE;
    if (request_is_ring_call(request) && _IOC_NR(ioctl_of(request)) == RING_CALL_SYNC)
        return REQUEST_SYNC;
    switch (request->opcode) {
    case FUSE_WRITE:
        return class_of_write((const void *)(request + 1));
    case FUSE_FALLOCATE:
    case FUSE_COPY_FILE_RANGE:
        return REQUEST_CHANGE;
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
        return REQUEST_FORGET;
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
    case FUSE_SYNCFS:
        return REQUEST_SYNC;
    case FUSE_LSEEK:
        return REQUEST_SEEK;
    default:
        /*
         * Opening for writing does not wait for a thaw. A close seldom does, and while parked it
         * would keep one of the kernel's places for background requests, which readahead needs.
         */
        return REQUEST_FREE;
    }
}

bool request_is_afterthought(const struct fuse_in_header *request)
{
    uint32_t opcode = request->opcode;
    return opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR || opcode == FUSE_FORGET ||
           opcode == FUSE_BATCH_FORGET;
}

bool request_is_usually_quick(const struct fuse_in_header *request)
{
    switch (request->opcode) {
    case FUSE_READ:
    case FUSE_WRITE:
    case FUSE_FALLOCATE:
    case FUSE_COPY_FILE_RANGE:
    case FUSE_LSEEK:
    case FUSE_FSYNC:
    case FUSE_FSYNCDIR:
    case FUSE_SYNCFS:
    case FUSE_DESTROY:
        return false;
    default:
        return !request_is_ring_call(request);
    }
}
