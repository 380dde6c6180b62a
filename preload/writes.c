/* write() and its kin. */
#include <sys/param.h>
#include <sys/syscall.h>

#include "preload/grant.h"
#include "preload/libc.h"
#include "preload/transfer.h"

/*
 * It has bassd open the next window, so other threads do best to wait for it: the caller keeps the
 * lock. Unlike libc's functions, this is therefore no cancellation point.
 */
static ssize_t write_ordinarily(const struct transfer *transfer, off_t offset)
{
    return libc()->syscall(offset == AT_POSITION ? SYS_writev : SYS_pwritev, transfer->fd,
                           transfer->parts, transfer->count, offset, 0);
}

/* Not in a window that has opened since the grant was checked. */
static bool has_room(const struct descriptor *descriptor, uint64_t word, size_t length)
{
    uint32_t end = word & RING_WORD_END;
    return word & RING_WORD_OPEN && word >> RING_WORD_WINDOW_SHIFT == descriptor->window &&
           end < descriptor->memory->limit && end + ring_entry_bytes(length) <= RING_CAPACITY;
}

/* bassd must see the entry once it sees the word. If that has changed, the entry never existed. */
static bool commit(struct ring_memory *memory, uint64_t word, const struct transfer *transfer,
                   struct ring_entry entry)
{
    uint8_t *start = memory->entries + (word & RING_WORD_END);
    *(struct ring_entry *)start = entry;
    transfer_gather(transfer, start + sizeof entry);
    return atomic_compare_exchange_strong(&memory->word, &word,
                                          word + ring_entry_bytes(entry.length));
}

/* An appender must not claim its place: if it died before the write, it would leave a hole. */
static off_t claim_if_likely_to_fit(struct descriptor *descriptor, uint64_t word,
                                    const struct transfer *transfer, size_t length)
{
    bool may_append = transfer->offset == AT_POSITION &&
                      descriptor->position + length > descriptor->memory->file_size;
    if (may_append || !has_room(descriptor, word, length))
        return -1;
    return transfer_claim(transfer, length);
}

static ssize_t write_with_grant(struct descriptor *descriptor, const struct transfer *transfer,
                                size_t length)
{
    uint64_t word = descriptor->memory->word;
    off_t offset = claim_if_likely_to_fit(descriptor, word, transfer, length);
    uint64_t reach = MIN(descriptor->memory->file_size, descriptor->size_limit);
    if (offset >= 0 && offset + length <= reach &&
        commit(descriptor->memory, word, transfer, (struct ring_entry){offset, length})) {
        if (transfer->offset == AT_POSITION)
            descriptor->position = offset + length;
        pattern_note_saving(&descriptor->pattern);
        return (ssize_t)length;
    }

    ssize_t written = write_ordinarily(transfer, offset >= 0 ? offset : transfer->offset);
    if (offset >= 0)
        transfer_give_back(transfer, length, written);
    if (written > 0 && transfer->offset == AT_POSITION)
        descriptor->position = lseek(transfer->fd, 0, SEEK_CUR);
    return written;
}

static bool has_or_gets_grant(struct descriptor *descriptor, int fd)
{
    return grant_is_valid(descriptor, fd) ||
           (pattern_wants_grant(&descriptor->pattern) && grant_ask(descriptor, fd, 0, 0));
}

static ssize_t serve_with_lock(struct descriptor *descriptor, const struct transfer *transfer)
{
    if (!descriptor_lock(descriptor))
        return NOT_SERVED;
    size_t length =
        has_or_gets_grant(descriptor, transfer->fd) ? transfer_length(transfer, RING_MAX_WRITE) : 0;
    ssize_t result = length > 0 ? write_with_grant(descriptor, transfer, length) : NOT_SERVED;
    descriptor_unlock(descriptor);
    return result;
}

static ssize_t serve(struct transfer transfer, size_t known_length)
{
    struct descriptor *descriptor =
        transfer_can_be_served(&transfer) ? descriptor_of(transfer.fd) : NULL;
    if (!descriptor ||
        !(descriptor->grant || pattern_note_write(&descriptor->pattern, known_length)))
        return NOT_SERVED;
    return transfer_run(serve_with_lock, descriptor, &transfer);
}

static inline ssize_t serve_buffer(int fd, const void *buffer, size_t length, off_t offset)
{
    if (descriptor_skips_call(fd))
        return NOT_SERVED;
    return serve((struct transfer){fd, &(struct iovec){(void *)buffer, length}, 1, offset}, length);
}

/* A vector is not read for a file that may be none of ours, and counts as short. */
static ssize_t serve_vector(struct transfer transfer)
{
    return descriptor_skips_call(transfer.fd) ? NOT_SERVED : serve(transfer, 0);
}

EXPORTED ssize_t write(int fd, const void *buffer, size_t length)
{
    ssize_t result = serve_buffer(fd, buffer, length, AT_POSITION);
    return result != NOT_SERVED ? result : libc()->write(fd, buffer, length);
}

EXPORTED ssize_t pwrite(int fd, const void *buffer, size_t length, off_t offset)
{
    ssize_t result = offset >= 0 ? serve_buffer(fd, buffer, length, offset) : NOT_SERVED;
    return result != NOT_SERVED ? result : libc()->pwrite(fd, buffer, length, offset);
}
EXPORT_ALSO_AS(pwrite64, pwrite);

EXPORTED ssize_t writev(int fd, const struct iovec *parts, int count)
{
    ssize_t result = serve_vector((struct transfer){fd, parts, count, AT_POSITION});
    return result != NOT_SERVED ? result : libc()->writev(fd, parts, count);
}

EXPORTED ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
    ssize_t result =
        offset >= 0 ? serve_vector((struct transfer){fd, parts, count, offset}) : NOT_SERVED;
    return result != NOT_SERVED ? result : libc()->pwritev(fd, parts, count, offset);
}
EXPORT_ALSO_AS(pwritev64, pwritev);

EXPORTED ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    ssize_t result = offset >= AT_POSITION && flags == 0
                         ? serve_vector((struct transfer){fd, parts, count, offset})
                         : NOT_SERVED;
    return result != NOT_SERVED ? result : libc()->pwritev2(fd, parts, count, offset, flags);
}
EXPORT_ALSO_AS(pwritev64v2, pwritev2);
