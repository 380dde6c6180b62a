/*
 * fsync() and fdatasync(). The kernel holds a FUSE inode's lock during those, so a file's syncs and
 * writes all take turns. As calls to bassd they run side by side, and share a flush. They need no
 * grant.
 */
#include <errno.h>

#include "preload/agent.h"
#include "preload/libc.h"
#include "preload/transfer.h"

/* By then, a descriptor that was foreign may be another file's. */
#define SYNCS_BETWEEN_LOOKS 256

/* A file that is synced only once is not worth the look. */
static bool is_on_bass(struct descriptor *descriptor, int fd)
{
    unsigned earlier = descriptor->syncs++;
    bool is_due = descriptor->kind == FILE_UNKNOWN ||
                  (descriptor->kind == FILE_FOREIGN && earlier % SYNCS_BETWEEN_LOOKS == 0);
    if (earlier > 0 && is_due)
        agent_call(descriptor, fd, RING_CALL_GREET, &(struct ring_call){0}, 0);
    return descriptor->kind == FILE_ON_BASS;
}

/* Without flags it does nothing, so it fails only for the descriptor, or by a filter. */
static int error_of_writeback(int fd)
{
    int error = errno;
    if (sync_file_range(fd, 0, 0, 0) < 0)
        return NOT_SERVED;
    errno = error;
    return -1;
}

static int sync_by_call(struct descriptor *descriptor, int fd, bool data_only)
{
    /* Stores to mappings, as before an FSYNC. The kernel reports their failure only once. */
    if (sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT) < 0)
        return error_of_writeback(fd);
    struct ring_call call = {.grant = descriptor->grant, .data_only = data_only};
    return agent_call(descriptor, fd, RING_CALL_SYNC, &call, 0) == RING_DONE ? 0 : NOT_SERVED;
}

static int serve(int fd, bool data_only)
{
    int saved_errno = errno;
    struct descriptor *descriptor = descriptor_of(fd);
    int result = descriptor && is_on_bass(descriptor, fd) ? sync_by_call(descriptor, fd, data_only)
                                                          : NOT_SERVED;
    if (result != -1)
        errno = saved_errno;
    return result;
}

EXPORTED int fsync(int fd)
{
    int result = serve(fd, false);
    return result != NOT_SERVED ? result : libc()->fsync(fd);
}

EXPORTED int fdatasync(int fd)
{
    int result = serve(fd, true);
    return result != NOT_SERVED ? result : libc()->fdatasync(fd);
}
