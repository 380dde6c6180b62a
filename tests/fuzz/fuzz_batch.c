/*
 * Messages to bass-target. The input is a run of frames: a byte of `enum repair`, a 16-bit length
 * and that many bytes. Repairs put right what random bytes never would, such as checksums.
 */
#include <errno.h>
#include <lz4.h>

#include "common/bytes.h"
#include "common/packing.h"
#include "target/receiver.h"
#include "tests/fuzz/fuzz.h"

#define VOLUME_SIZE (16 * KIB + 512)
#define INSTANCE 1
#define FRAME_HEADER_SIZE 3

enum repair {
    ADD_HEADER = 1, /* otherwise the frame is a whole message, whose epoch is relative */
    SET_HASHES = 2,
    COMPRESS = 4,
    IS_COMPRESSED = 8, /* the frame is LZ4 already */
    ASK_FOR_FLUSH = 16,
    FAIL_IO = 32,
    OLDEST_VERSION = 64,
};

static struct {
    uint8_t bytes[VOLUME_SIZE];
    unsigned writes, syncs;
    int error;
} volume;

/* From the last OPEN that was carried out. */
static bool epoch_has_key;
static struct wire_key epoch_key;

static int move(const struct extent *extents, size_t count, bool writing)
{
    for (const struct extent *extent = extents; extent < extents + count; extent++) {
        g_assert(extent->offset <= VOLUME_SIZE && extent->length <= VOLUME_SIZE - extent->offset);
        uint8_t *stored = volume.bytes + extent->offset;
        memcpy(writing ? stored : extent->data, writing ? extent->data : stored, extent->length);
    }
    volume.writes += writing;
    return volume.error;
}

static int volume_read(G_GNUC_UNUSED struct store *store, const struct extent *extents, size_t n)
{
    return move(extents, n, false);
}

static int volume_write(G_GNUC_UNUSED struct store *store, const struct extent *extents, size_t n)
{
    return move(extents, n, true);
}

static int volume_sync(G_GNUC_UNUSED struct store *store)
{
    volume.syncs++;
    return 0;
}

static uint64_t volume_size(G_GNUC_UNUSED struct store *store)
{
    return VOLUME_SIZE;
}

static uint8_t *past_varint(uint8_t *at)
{
    while (*at & 0x80)
        at++;
    return at + 1;
}

struct expectation {
    uint8_t bytes[VOLUME_SIZE];
    unsigned syncs;
};

/* Applies the body to `expected`. Returns whether the target should accept it. */
static bool predict(uint8_t *body, size_t length, int repairs, struct expectation *expected)
{
    bool set_hashes = repairs & SET_HASHES && !(repairs & IS_COMPRESSED);
    const struct wire_key *key = repairs & OLDEST_VERSION ? NULL : &epoch_key;
    struct record_reader reader = {.next = body,
                                   .end = body + length,
                                   .volume_size = VOLUME_SIZE,
                                   .takes_barrier = !(repairs & OLDEST_VERSION)};
    struct record record;
    bool hashes_match = true;
    enum record_found found;
    for (uint8_t *start = body; (found = records_next(&reader, &record)) > FOUND_END;
         start = (uint8_t *)reader.next) {
        if (found == FOUND_BARRIER) {
            expected->syncs++;
            continue;
        }
        uint8_t *span = expected->bytes + record.offset;
        if (record.form == RECORD_WHOLE) {
            memcpy(span, record.data, record.span);
            continue;
        }
        if (record.form == RECORD_ON_STORED)
            memcpy(span, volume.bytes + record.offset, record.span);
        else
            memset(span, 0, record.span);
        for (const struct copy *copy = record.copies.list;
             copy < record.copies.list + record.copies.count; copy++)
            memcpy(span + copy->start, volume.bytes + copy->source, copy->length);
        record_lay_ranges(&record, span);

        uint64_t hash = wire_span_check(key, span, record.span);
        uint32_t varints = record.form == RECORD_ON_COPIES ? 3 + 3 * record.copies.count : 2;
        while (varints-- > 0)
            start = past_varint(start);
        if (set_hashes)
            put_le64(start, hash);
        hashes_match &= set_hashes || record.hash == hash;
    }
    return found == FOUND_END && hashes_match && (!key || epoch_has_key);
}

/* The copy has no slack, so that AddressSanitizer sees a read past its end. */
static enum wire_result deliver(struct receiver *receiver, const uint8_t *message, size_t length)
{
    g_autofree uint8_t *exact = g_memdup2(message, length);
    volume.writes = volume.syncs = 0;
    enum wire_result result = receiver_take(receiver, exact, length);
    g_assert(result == WIRE_DONE || result == WIRE_IO_ERROR || volume.writes == 0);

    struct wire_header header;
    if (result == WIRE_DONE && wire_get_header(message, length, &header) &&
        header.type == WIRE_OPEN) {
        epoch_has_key = header.version >= WIRE_KEY_VERSION;
        if (epoch_has_key)
            memcpy(epoch_key.bytes, exact + WIRE_HEADER_SIZE, WIRE_KEY_SIZE);
    }
    return result;
}

static void send_message(struct receiver *receiver, const uint8_t *frame, size_t length)
{
    g_autofree uint8_t *message = g_memdup2(frame, length);
    struct wire_header header;
    if (wire_get_header(message, length, &header) && !(header.flags & WIRE_COMPRESSED)) {
        header.epoch = receiver_status(receiver).epoch + (int8_t)header.epoch;
        wire_put_header(message, &header, message + WIRE_HEADER_SIZE);
    }
    deliver(receiver, message, length);
}

static void send_body(struct receiver *receiver, int repairs, const uint8_t *frame, int length)
{
    static uint8_t body[WIRE_MAX_BODY], message[WIRE_MAX_MESSAGE];
    static struct expectation expected;
    char *payload = (char *)message + WIRE_HEADER_SIZE;
    int body_length = length, payload_length = length;
    if (repairs & IS_COMPRESSED)
        body_length = LZ4_decompress_safe((const char *)frame, (char *)body, length, sizeof body);
    else
        memcpy(body, frame, length);
    if (body_length < 0)
        return;

    memcpy(expected.bytes, volume.bytes, VOLUME_SIZE);
    expected.syncs = repairs & ASK_FOR_FLUSH ? 1 : 0;
    bool is_good = predict(body, body_length, repairs, &expected);
    if ((repairs & (COMPRESS | IS_COMPRESSED)) == COMPRESS)
        payload_length = LZ4_compress_default((char *)body, payload, length, WIRE_MAX_BODY);
    else
        memcpy(payload, repairs & IS_COMPRESSED ? frame : body, length);

    struct wire_status status = receiver_status(receiver);
    struct wire_header header = {
        .version = repairs & OLDEST_VERSION ? WIRE_OLDEST_VERSION : WIRE_NEWEST_VERSION,
        .type = WIRE_BATCH,
        .flags = (status.sequence ? WIRE_CONTINUES : 0) |
                 (repairs & (COMPRESS | IS_COMPRESSED) ? WIRE_COMPRESSED : 0) |
                 (repairs & ASK_FOR_FLUSH ? WIRE_FLUSH : 0),
        .payload_length = payload_length,
        .body_length = body_length,
        .instance = INSTANCE,
        .epoch = status.epoch,
        .sequence = status.sequence + 1,
    };
    wire_put_header(message, &header, body);
    if (deliver(receiver, message, WIRE_HEADER_SIZE + payload_length) == WIRE_DONE) {
        g_assert(is_good && !volume.error &&
                 memcmp(expected.bytes, volume.bytes, VOLUME_SIZE) == 0);
        g_assert(volume.syncs == expected.syncs);
    } else {
        /* LZ4 is stricter about the end of a block when the output has no room to spare. */
        g_assert(!is_good || volume.error || header.sequence == 0 || repairs & IS_COMPRESSED);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct store store = {volume_read, volume_write, volume_sync, volume_size, NULL};
    memset(volume.bytes, 0x5a, VOLUME_SIZE);
    /* A new epoch, since a new receiver would take longer than all the rest. */
    static struct receiver *receiver;
    receiver = receiver ?: receiver_new(&store, INSTANCE);
    uint64_t epoch = receiver_status(receiver).epoch + 1;
    uint8_t open[WIRE_HEADER_SIZE + WIRE_KEY_SIZE];
    wire_put_open_message(open, INSTANCE, epoch, &(struct wire_key){{1, 2, 3}});
    g_assert(deliver(receiver, open, sizeof open) == WIRE_DONE);

    while (size >= FRAME_HEADER_SIZE) {
        size_t length = MIN(get_le16(data + 1), size - FRAME_HEADER_SIZE);
        volume.error = data[0] & FAIL_IO ? -EIO : 0;
        if (data[0] & ADD_HEADER)
            send_body(receiver, data[0], data + FRAME_HEADER_SIZE, (int)length);
        else
            send_message(receiver, data + FRAME_HEADER_SIZE, length);
        data += FRAME_HEADER_SIZE + length;
        size -= FRAME_HEADER_SIZE + length;
    }
    return 0;
}
