/*
 * read() and its kin. The kernel would fetch the whole page and cache it, which ends a grant and
 * waits for the network even if the bytes were just written. A call to bassd does neither.
 */
#include <string.h>
#include <sys/syscall.h>

#include "preload/agent.h"
#include "preload/grant.h"
#include "preload/libc.h"
#include "preload/transfer.h"

/* Returns the grant under which to read, or 0. A position is claimed only within the file. */
static uint64_t prepare(struct descriptor *descriptor, const struct transfer *transfer,
                        size_t length)
{
    int fd = transfer->fd;
    bool may_ask = !descriptor->grant, has_grant = grant_is_valid(descriptor, fd);
    if (!has_grant && !may_ask)
        return 0;
    off_t offset = transfer->offset == AT_POSITION ? lseek(fd, 0, SEEK_CUR) : transfer->offset;
    if (offset < 0)
        pattern_note_foreign(&descriptor->pattern);
    if (offset < 0 || !(has_grant || grant_ask(descriptor, fd, offset, length)))
        return 0;
    bool may_be_short = offset + length > descriptor->memory->file_size;
    return transfer->offset == AT_POSITION && may_be_short ? 0 : descriptor->grant;
}

static void note_outcome(struct descriptor *descriptor, int fd, bool was_held)
{
    if (was_held) {
        pattern_note_saving(&descriptor->pattern);
    } else if (descriptor_lock(descriptor)) {
        grant_note_cost(descriptor, fd);
        descriptor_unlock(descriptor);
    }
}

/* Without the lock, since it may wait for the network. Not inlined, for its stack's sake. */
__attribute__((noinline)) static ssize_t read_with_grant(struct descriptor *descriptor,
                                                         const struct transfer *transfer,
                                                         struct ring_call call)
{
    size_t length = call.length;
    off_t offset = transfer_claim(transfer, length);
    if (offset < 0)
        return NOT_SERVED;
    struct {
        struct ring_call call;
        uint8_t data[RING_MAX_READ];
    } message;
    message.call = call;
    message.call.offset = offset;
    memset(message.data, 0, length); /* the kernel sends them, in both directions */

    ssize_t got;
    if (agent_call(descriptor, transfer->fd, RING_CALL_READ, &message.call, length) == RING_DONE &&
        message.call.length <= length) {
        got = message.call.length;
        transfer_scatter(transfer, message.data, got);
        note_outcome(descriptor, transfer->fd, message.call.was_held);
    } else {
        got =
            libc()->syscall(SYS_preadv, transfer->fd, transfer->parts, transfer->count, offset, 0);
    }
    transfer_give_back(transfer, length, got);
    return got;
}

static ssize_t serve_with_lock(struct descriptor *descriptor, const struct transfer *transfer)
{
    size_t length = transfer_length(transfer, RING_MAX_READ);
    if (length == 0 || !descriptor_lock(descriptor))
        return NOT_SERVED;
    uint64_t grant = prepare(descriptor, transfer, length);
    struct ring_call call = {.device = descriptor->file.device, .grant = grant, .length = length};
    descriptor_unlock(descriptor);
    return grant ? read_with_grant(descriptor, transfer, call) : NOT_SERVED;
}

static ssize_t serve(struct transfer transfer, size_t known_length)
{
    struct descriptor *descriptor = descriptor_if_known(transfer.fd);
    if (!descriptor ||
        !(descriptor->grant || pattern_note_read(&descriptor->pattern, known_length)) ||
        !transfer_can_be_served(&transfer))
        return NOT_SERVED;
    return transfer_run(serve_with_lock, descriptor, &transfer);
}

/* A vector is read only with a grant, so it counts as too long to ask for one. */
static ssize_t serve_vector(struct transfer transfer)
{
    return descriptor_skips_call(transfer.fd) ? NOT_SERVED : serve(transfer, RING_MAX_READ + 1);
}

static inline ssize_t serve_buffer(int fd, void *buffer, size_t length, off_t offset)
{
    if (descriptor_skips_call(fd))
        return NOT_SERVED;
    return serve((struct transfer){fd, &(struct iovec){buffer, length}, 1, offset}, length);
}

EXPORTED ssize_t read(int fd, void *buffer, size_t length)
{
    ssize_t result = serve_buffer(fd, buffer, length, AT_POSITION);
    return result != NOT_SERVED ? result : libc()->read(fd, buffer, length);
}

EXPORTED ssize_t pread(int fd, void *buffer, size_t length, off_t offset)
{
    ssize_t result = offset >= 0 ? serve_buffer(fd, buffer, length, offset) : NOT_SERVED;
    return result != NOT_SERVED ? result : libc()->pread(fd, buffer, length, offset);
}
EXPORT_ALSO_AS(pread64, pread);

EXPORTED ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room)
{
    if (length > room)
        __chk_fail();
    return read(fd, buffer, length);
}

EXPORTED ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room)
{
    if (length > room)
        __chk_fail();
    return pread(fd, buffer, length, offset);
}
EXPORT_ALSO_AS(__pread64_chk, __pread_chk);

EXPORTED ssize_t readv(int fd, const struct iovec *parts, int count)
{
    ssize_t result = serve_vector((struct transfer){fd, parts, count, AT_POSITION});
    return result != NOT_SERVED ? result : libc()->readv(fd, parts, count);
}

EXPORTED ssize_t preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
    ssize_t result =
        offset >= 0 ? serve_vector((struct transfer){fd, parts, count, offset}) : NOT_SERVED;
    return result != NOT_SERVED ? result : libc()->preadv(fd, parts, count, offset);
}
EXPORT_ALSO_AS(preadv64, preadv);

EXPORTED ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    ssize_t result = offset >= AT_POSITION && flags == 0
                         ? serve_vector((struct transfer){fd, parts, count, offset})
                         : NOT_SERVED;
    return result != NOT_SERVED ? result : libc()->preadv2(fd, parts, count, offset, flags);
}
EXPORT_ALSO_AS(preadv64v2, preadv2);
