#include "agent/transport/iscsi/tap.h"

#include <glib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "common/util.h"

#define DIGEST_SIZE 4
#define PADDING_UNIT 4

static _Thread_local struct tap *watched;

void tap_watch(struct tap *tap)
{
    watched = tap;
}

/* `room` is how much was asked for. */
static void follow(struct tap *tap, const uint8_t *bytes, size_t count, size_t room)
{
    /* libiscsi does not tell whether digests were agreed on, but reads one with its header. */
    if (tap->header_used == 0 && room == PDU_HEADER_SIZE + DIGEST_SIZE)
        tap->rest = DIGEST_SIZE;

    while (count > 0) {
        size_t step;
        if (tap->header_used < PDU_HEADER_SIZE) {
            step = MIN(count, PDU_HEADER_SIZE - tap->header_used);
            memcpy(tap->header + tap->header_used, bytes, step);
            tap->header_used += step;
            if (tap->header_used == PDU_HEADER_SIZE) {
                tap->rest += round_up(pdu_data_length(tap->header), PADDING_UNIT);
                tap->on_header(tap->context, tap->header);
            }
        } else {
            step = MIN(count, tap->rest);
            tap->rest -= step;
        }
        if (tap->header_used == PDU_HEADER_SIZE && tap->rest == 0)
            tap->header_used = 0;
        bytes += step;
        count -= step;
    }
}

/* Named by label, because libc's headers may define these names as inline wrappers. */
ssize_t tapped_recv(int fd, void *buffer, size_t size, int flags) __asm__("recv");
ssize_t tapped_readv(int fd, const struct iovec *vectors, int count) __asm__("readv");

ssize_t tapped_recv(int fd, void *buffer, size_t size, int flags)
{
    ssize_t got = recvfrom(fd, buffer, size, flags, NULL, NULL);
    if (got > 0 && watched && watched->fd == fd)
        follow(watched, buffer, got, size);
    return got;
}

ssize_t tapped_readv(int fd, const struct iovec *vectors, int count)
{
    ssize_t got = preadv2(fd, vectors, count, -1, 0);
    if (got > 0 && watched && watched->fd == fd)
        for (size_t left = got, step; left > 0; left -= step, vectors++) {
            step = MIN(left, vectors->iov_len);
            follow(watched, vectors->iov_base, step, vectors->iov_len);
        }
    return got;
}
