/*
 * Shows the header of each PDU that libiscsi receives. The library ignores the Response field of a
 * SCSI Response and never counts Data-In, so it calls a command GOOD that the target did not carry
 * out. It has no hook for this, and reads the socket itself. So the program defines recv() and
 * readv(), which the dynamic linker prefers to libc's, and watches what passes through them.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define PDU_HEADER_SIZE 48

struct tap {
    int fd;
    void (*on_header)(void *context, const uint8_t header[PDU_HEADER_SIZE]);
    void *context;

    /* Zero between two PDUs, where a tap must start. */
    uint8_t header[PDU_HEADER_SIZE];
    size_t header_used;
    size_t rest; /* of this PDU, after the header: its digest, data and padding */
};

/* Until it is called with NULL, this thread's reads of `tap->fd` are watched. */
void tap_watch(struct tap *tap);

static inline uint32_t pdu_data_length(const uint8_t header[PDU_HEADER_SIZE])
{
    return (uint32_t)header[5] << 16 | (uint32_t)header[6] << 8 | header[7];
}
