#include "preload/transfer.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "preload/process.h"

#define LOWEST_ADDRESS 4096

/* NULL and MAP_FAILED, with any small offset, get the kernel's EFAULT and no SIGSEGV. */
static bool could_be_mapped(const void *address)
{
    return (uintptr_t)address + LOWEST_ADDRESS >= 2 * LOWEST_ADDRESS;
}

size_t transfer_length(const struct transfer *transfer, size_t most)
{
    if (transfer->count > IOV_MAX || !could_be_mapped(transfer->parts))
        return 0;
    size_t length = 0;
    for (int i = 0; i < transfer->count; i++) {
        const struct iovec *part = &transfer->parts[i];
        if (part->iov_len > most - length || (part->iov_len && !could_be_mapped(part->iov_base)))
            return 0;
        length += part->iov_len;
    }
    return length;
}

void transfer_gather(const struct transfer *transfer, uint8_t *bytes)
{
    for (const struct iovec *part = transfer->parts; part < transfer->parts + transfer->count;
         part++)
        if (part->iov_len > 0)
            bytes = mempcpy(bytes, part->iov_base, part->iov_len);
}

void transfer_scatter(const struct transfer *transfer, const uint8_t *bytes, size_t length)
{
    for (const struct iovec *part = transfer->parts; length > 0; part++) {
        size_t share = MIN(length, part->iov_len);
        if (share > 0)
            memcpy(part->iov_base, bytes, share);
        bytes += share;
        length -= share;
    }
}

off_t transfer_claim(const struct transfer *transfer, size_t length)
{
    if (transfer->offset != AT_POSITION)
        return transfer->offset;
    off_t end = lseek(transfer->fd, (off_t)length, SEEK_CUR);
    return end < 0 ? -1 : end - (off_t)length;
}

void transfer_give_back(const struct transfer *transfer, size_t length, ssize_t result)
{
    int saved_errno = errno;
    if (transfer->offset == AT_POSITION && result < (ssize_t)length)
        lseek(transfer->fd, MAX(result, 0) - (off_t)length, SEEK_CUR);
    errno = saved_errno;
}

bool transfer_can_be_served(const struct transfer *transfer)
{
    return transfer->offset != AT_POSITION || process_has_one_task();
}

ssize_t transfer_run(transfer_server *serve, struct descriptor *descriptor,
                     const struct transfer *transfer)
{
    pthread_testcancel();
    int old_errno = errno;
    sigset_t old_mask;
    bool has_position = transfer->offset == AT_POSITION;
    if (has_position)
        process_block_signals(&old_mask);
    ssize_t result = serve(descriptor, transfer);
    int new_errno = result == -1 ? errno : old_errno;
    if (has_position)
        pthread_sigmask(SIG_SETMASK, &old_mask, NULL);
    errno = new_errno;
    return result;
}
