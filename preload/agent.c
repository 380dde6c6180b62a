#include "preload/agent.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

bool identify_file(int fd, struct file_identity *identity)
{
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status) < 0 ||
        !S_ISREG(status.stx_mode))
        return false;
    identity->device = makedev(status.stx_dev_major, status.stx_dev_minor);
    identity->inode = status.stx_ino;
    return true;
}

enum ring_answer agent_call(struct descriptor *descriptor, int fd, enum ring_operation operation,
                            struct ring_call *call, size_t data_bytes)
{
    struct file_identity file = {.device = call->device};
    bool is_regular = file.device || identify_file(fd, &file);
    call->magic = RING_CALL_MAGIC;
    call->device = file.device;
    bool is_bass = is_regular && ioctl(fd, RING_IOCTL(operation, data_bytes), call) == 0 &&
                   call->magic == RING_ANSWER_MAGIC;
    descriptor->kind = is_bass ? FILE_ON_BASS : FILE_FOREIGN;
    return is_bass ? call->answer : RING_DECLINED;
}

void agent_revoke(struct descriptor *descriptor, int fd, enum ring_revoke_reason reason)
{
    agent_call(descriptor, fd, RING_CALL_REVOKE, &(struct ring_call){.revoke_reason = reason}, 0);
}
