/*
 * They run with our privileges, so each is one whose rights the kernel has checked above us, or
 * that only root may ask for. None moves a file's blocks.
 */
#include "fuse/overlay/ioctls.h"

#include <assert.h>
#include <errno.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

#include "fuse/overlay/attributes.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/opens.h"
#include "fuse/overlay/ring_calls.h"

union argument {
    long number;
    struct fsxattr attributes;
    struct fstrim_range range;
};

static int run_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, union argument *argument)
{
    bool changes_file = command == FS_IOC_SETFLAGS || command == FS_IOC_FSSETXATTR;
    if (!changes_file && command != FS_IOC_GETFLAGS && command != FS_IOC_FSGETXATTR &&
        command != FS_IOC_GETVERSION && command != FITRIM)
        return -ENOTTY;
    if (command == FITRIM && caller_of(request).uid != 0)
        return -EPERM;

    /* The request comes through an open file or directory, which keeps the node in use. */
    struct node *node = nodes_get(&overlay_of(request)->nodes, id);
    assert(node && node->users > 0);
    struct absorber *absorber = changes_file ? node->absorber : NULL;
    absorber_begin(absorber);
    int result = identity_assume(caller_of(request));
    if (result == 0 && ioctl(node->fd, command, argument) < 0)
        result = -errno;
    absorber_end(absorber);
    if (changes_file)
        attributes_invalidate(overlay_of(request), node);
    return result;
}

static void on_ioctl(fuse_req_t request, fuse_ino_t id, unsigned command, void *address,
                     struct fuse_file_info *info, unsigned flags, const void *input,
                     size_t input_size, size_t output_size)
{
    (void)address;
    if (_IOC_TYPE(command) == RING_IOCTL_TYPE && !(flags & FUSE_IOCTL_DIR)) {
        ring_calls_serve(request, open_file_of(request, info), command, input, input_size);
        return;
    }
    union argument argument;
    memset(&argument, 0, sizeof argument);
    if (input_size > 0)
        memcpy(&argument, input, MIN(input_size, sizeof argument));
    int result = run_ioctl(request, id, command, &argument);
    if (result < 0)
        reply_result(request, result);
    else
        fuse_reply_ioctl(request, 0, &argument, MIN(output_size, sizeof argument));
}

void ioctls_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->ioctl = on_ioctl;
}
