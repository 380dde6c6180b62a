#include "agent/files/reads.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

static ssize_t read_to_end(int fd, uint8_t *buffer, size_t length, uint64_t offset)
{
    size_t done = 0;
    for (ssize_t got = 1; got > 0 && done < length; done += got)
        if ((got = pread(fd, buffer + done, length - done, (off_t)(offset + done))) < 0)
            return -errno;
    return (ssize_t)done;
}

ssize_t reads_merge(struct held_file *file, int fd, void *buffer, size_t length, uint64_t offset)
{
    if (!held_file_is_busy(file))
        return read_to_end(fd, buffer, length, offset);

    /* Between the lower file's end and a held append, the file has a hole. */
    memset(buffer, 0, length);
    uint64_t reached = offset, limit = offset + length;
    for (uint64_t start = offset, end; held_file_next_gap(file, &start, &end, limit); start = end) {
        ssize_t got = read_to_end(fd, (uint8_t *)buffer + (start - offset), end - start, start);
        if (got < 0)
            return got;
        if (got > 0)
            reached = start + got;
    }
    uint64_t held_end = held_file_apply(file, buffer, length, offset);
    return (ssize_t)(MAX(reached, MIN(limit, held_end)) - offset);
}
