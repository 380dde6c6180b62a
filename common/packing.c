#include "common/packing.h"

#include <glib.h>
#include <lz4.h>
#include <string.h>

#define WINDOW_SIZE (64 * KIB) /* as far back as LZ4 can refer */

/* Bodies lie end to end. When the next might not fit, the window moves to the front. */
struct history {
    size_t length;
    char bytes[WINDOW_SIZE + 2 * WIRE_MAX_BODY];
};

struct packer {
    bool compress;
    LZ4_stream_t stream;
    struct history history;
    /* LZ4's stream state is undefined after it runs out of room, so it always gets enough. */
    char compressed[LZ4_COMPRESSBOUND(WIRE_MAX_BODY)];
};

struct unpacker {
    struct history history;
};

static bool is_full(const struct history *history)
{
    return history->length + WIRE_MAX_BODY > sizeof history->bytes;
}

struct packer *packer_new(bool compress)
{
    struct packer *packer = g_new0(struct packer, 1);
    packer->compress = compress;
    packer_forget(packer);
    return packer;
}

void packer_free(struct packer *packer)
{
    g_free(packer);
}

void packer_forget(struct packer *packer)
{
    LZ4_initStream(&packer->stream, sizeof packer->stream);
    packer->history.length = 0;
}

struct record_writer packer_begin(struct packer *packer, size_t message_limit)
{
    struct history *history = &packer->history;
    if (is_full(history))
        history->length = (size_t)LZ4_saveDict(&packer->stream, history->bytes, WINDOW_SIZE);
    return (struct record_writer){
        .body = (uint8_t *)history->bytes + history->length,
        .capacity = MIN(message_limit, WIRE_MAX_MESSAGE) - WIRE_HEADER_SIZE,
    };
}

size_t packer_finish(struct packer *packer, const struct record_writer *writer,
                     struct wire_header header, uint8_t *message)
{
    const void *payload = writer->body;
    header.type = WIRE_BATCH;
    header.payload_length = header.body_length = writer->length;
    if (packer->history.length > 0)
        header.flags |= WIRE_CONTINUES;

    if (packer->compress && writer->length > 0) {
        int length = LZ4_compress_fast_continue(&packer->stream, payload, packer->compressed,
                                                (int)writer->length, sizeof packer->compressed, 1);
        packer->history.length += writer->length;
        if (length > 0 && (size_t)length < writer->length) {
            header.flags |= WIRE_COMPRESSED;
            header.payload_length = length;
            payload = packer->compressed;
        }
    }
    wire_put_header(message, &header, writer->body);
    memcpy(message + WIRE_HEADER_SIZE, payload, header.payload_length);
    return WIRE_HEADER_SIZE + header.payload_length;
}

struct unpacker *unpacker_new(void)
{
    return g_new0(struct unpacker, 1);
}

void unpacker_free(struct unpacker *unpacker)
{
    g_free(unpacker);
}

const uint8_t *unpacker_expand(struct unpacker *unpacker, const struct wire_header *header,
                               const uint8_t *message)
{
    struct history *history = &unpacker->history;
    if (!(header->flags & WIRE_CONTINUES))
        history->length = 0;
    if (is_full(history)) {
        memmove(history->bytes, history->bytes + history->length - WINDOW_SIZE, WINDOW_SIZE);
        history->length = WINDOW_SIZE;
    }

    const char *payload = (const char *)message + WIRE_HEADER_SIZE;
    char *body = history->bytes + history->length;
    int length = (int)header->body_length;
    if (!(header->flags & WIRE_COMPRESSED))
        memcpy(body, payload, header->body_length);
    else if (LZ4_decompress_safe_usingDict(payload, body, (int)header->payload_length, length,
                                           history->bytes, (int)history->length) != length)
        return NULL;

    if (!wire_checksum_matches(message, body, header->body_length))
        return NULL;
    history->length += header->body_length;
    return (const uint8_t *)body;
}
