#include "target/receiver.h"

#include <assert.h>
#include <glib.h>
#include <inttypes.h>
#include <string.h>

#include "common/log.h"
#include "common/packing.h"

struct receiver {
    struct store *store;
    struct unpacker *unpacker;
    struct wire_status status;
    uint16_t epoch_version; /* of the OPEN that began it */
    struct wire_key key;    /* the epoch's, from WIRE_KEY_VERSION on */

    /* The batch at hand. Pages of these are touched only as far as a batch reaches. */
    size_t count;
    bool has_barrier;
    size_t count_before_barrier;
    struct record records[RECORDS_MAX_COUNT];
    struct extent writes[RECORDS_MAX_COUNT]; /* one for each record */
    struct extent bases[RECORDS_MAX_COUNT];  /* what the deltas need from the store */
    uint8_t contents[RECORDS_MAX_SPANS];     /* the deltas' spans, end to end */
};

struct receiver *receiver_new(struct store *store, uint64_t instance)
{
    struct receiver *receiver = g_new0(struct receiver, 1);
    receiver->store = store;
    receiver->unpacker = unpacker_new();
    receiver->status = (struct wire_status){
        .oldest_version = WIRE_OLDEST_VERSION,
        .newest_version = WIRE_NEWEST_VERSION,
        .instance = instance,
    };
    return receiver;
}

void receiver_free(struct receiver *receiver)
{
    if (!receiver)
        return;
    unpacker_free(receiver->unpacker);
    g_free(receiver);
}

struct wire_status receiver_status(const struct receiver *receiver)
{
    struct wire_status status = receiver->status;
    status.volume_size = receiver->store->size(receiver->store);
    return status;
}

static enum wire_result result_of_io(struct receiver *receiver, int result)
{
    receiver->status.error_number = -result;
    return result < 0 ? WIRE_IO_ERROR : WIRE_DONE;
}

static bool parse_records(struct receiver *receiver, const struct wire_header *header,
                          const uint8_t *body)
{
    struct record_reader reader = {
        .next = body,
        .end = body + header->body_length,
        .volume_size = receiver->store->size(receiver->store),
        .takes_barrier = header->version >= WIRE_BARRIER_VERSION,
    };
    receiver->count = receiver->count_before_barrier = 0;
    receiver->has_barrier = false;
    for (struct record record;;) {
        enum record_found found = records_next(&reader, &record);
        if (found == FOUND_BARRIER) {
            receiver->has_barrier = true;
            receiver->count_before_barrier = receiver->count;
        } else if (found == FOUND_RECORD) {
            assert(receiver->count < RECORDS_MAX_COUNT);
            receiver->records[receiver->count++] = record;
        } else {
            return found == FOUND_END;
        }
    }
}

/* Works out what every span must become, and writes nothing. */
static enum wire_result rebuild_spans(struct receiver *receiver, const struct wire_key *key)
{
    uint8_t *unused = receiver->contents;
    size_t base_count = 0;
    for (size_t i = 0; i < receiver->count; i++) {
        const struct record *record = &receiver->records[i];
        struct extent *write = &receiver->writes[i];
        *write = (struct extent){record->offset, record->span, (uint8_t *)record->data};
        if (record->form == RECORD_WHOLE)
            continue;
        write->data = unused;
        unused += record->span;
        if (record->form == RECORD_ON_STORED)
            receiver->bases[base_count++] = *write;
        else
            memset(write->data, 0, record->span);
        for (uint32_t n = 0; n < record->copies.count; n++) {
            const struct copy *copy = &record->copies.list[n];
            receiver->bases[base_count++] =
                (struct extent){copy->source, copy->length, write->data + copy->start};
        }
    }
    /* records_next() counts each copy as a record, and adds up the spans. */
    assert(base_count <= RECORDS_MAX_COUNT && unused <= receiver->contents + RECORDS_MAX_SPANS);

    /* In one call, so that the store can have all of the reads in flight together. */
    log_debug("receiver: %zu records, whose deltas need %zu reads", receiver->count, base_count);
    int result = receiver->store->read(receiver->store, receiver->bases, base_count);
    if (result < 0)
        return result_of_io(receiver, result);

    for (size_t i = 0; i < receiver->count; i++) {
        const struct record *record = &receiver->records[i];
        if (record->form == RECORD_WHOLE)
            continue;
        record_lay_ranges(record, receiver->writes[i].data);
        if (wire_span_check(key, receiver->writes[i].data, record->span) != record->hash) {
            log_debug("receiver: the hash of the span at offset %" PRIu64 " does not match",
                      record->offset);
            return WIRE_HASH_MISMATCH;
        }
    }
    return WIRE_DONE;
}

static int write_spans(struct store *store, const struct extent *writes, size_t count, bool sync)
{
    log_debug("receiver: writing %zu spans", count);
    int result = store->write(store, writes, count);
    if (result == 0 && sync) {
        log_debug("receiver: syncing");
        result = store->sync(store);
    }
    return result;
}

static enum wire_result store_spans(struct receiver *receiver, bool flush)
{
    size_t before = receiver->count_before_barrier;
    int result = 0;
    if (receiver->has_barrier)
        result = write_spans(receiver->store, receiver->writes, before, true);
    if (result == 0)
        result = write_spans(receiver->store, receiver->writes + before, receiver->count - before,
                             flush);
    return result_of_io(receiver, result);
}

static enum wire_result take_batch(struct receiver *receiver, const struct wire_header *header,
                                   const uint8_t *message)
{
    struct wire_status *status = &receiver->status;
    log_debug("receiver: batch %" PRIu64 " of epoch %" PRIu64 ", with a body of %" PRIu32 " bytes",
              header->sequence, header->epoch, header->body_length);
    if (status->epoch == 0 || header->epoch != status->epoch ||
        header->sequence <= status->sequence)
        return WIRE_STALE;
    const uint8_t *body = unpacker_expand(receiver->unpacker, header, message);
    if (!body)
        return WIRE_MALFORMED;

    const struct wire_key *key = header->version >= WIRE_KEY_VERSION ? &receiver->key : NULL;
    enum wire_result verdict = WIRE_MALFORMED;
    if (header->version <= receiver->epoch_version && parse_records(receiver, header, body))
        verdict = rebuild_spans(receiver, key);
    if (verdict == WIRE_DONE)
        verdict = store_spans(receiver, header->flags & WIRE_FLUSH);
    /* The WRITE can only fail; the agent reads why from the status page. */
    status->sequence = header->sequence;
    status->result = verdict;
    return verdict;
}

static enum wire_result take_open(struct receiver *receiver, const struct wire_header *header,
                                  const uint8_t *body)
{
    uint64_t epoch = header->epoch;
    struct wire_status *status = &receiver->status;
    log_debug("receiver: open epoch %" PRIu64 ", after %" PRIu64, epoch, status->epoch);
    /* Only the next one, so that a delayed OPEN cannot shut out the connection that followed it. */
    if (epoch != status->epoch + 1)
        return WIRE_STALE;
    receiver->epoch_version = header->version;
    if (header->version >= WIRE_KEY_VERSION)
        memcpy(receiver->key.bytes, body, WIRE_KEY_SIZE);
    status->epoch = epoch;
    status->sequence = 0;
    status->result = WIRE_DONE;
    return WIRE_DONE;
}

static enum wire_result take_proof(struct receiver *receiver, struct wire_proof proof)
{
    static_assert(WIRE_MAX_PROOF_SPAN <= sizeof receiver->contents, "a proof's span must fit");
    log_debug("receiver: proof of %" PRIu64 " bytes at offset %" PRIu64, proof.length,
              proof.offset);
    uint64_t size = receiver->store->size(receiver->store);
    if (proof.length == 0 || proof.length > WIRE_MAX_PROOF_SPAN || proof.offset > size ||
        proof.length > size - proof.offset)
        return WIRE_MALFORMED;
    struct extent span = {proof.offset, proof.length, receiver->contents};
    int result = receiver->store->read(receiver->store, &span, 1);
    if (result < 0)
        return result_of_io(receiver, result);
    return wire_hash(span.data, span.length) == proof.hash ? WIRE_DONE : WIRE_HASH_MISMATCH;
}

enum wire_result receiver_take(struct receiver *receiver, const uint8_t *message, size_t length)
{
    struct wire_header header;
    if (!wire_get_header(message, length, &header))
        return WIRE_MALFORMED;
    if (header.instance != receiver->status.instance)
        return WIRE_STALE;
    if (header.type == WIRE_BATCH)
        return take_batch(receiver, &header, message);

    const uint8_t *body = message + WIRE_HEADER_SIZE;
    if (!wire_checksum_matches(message, body, header.body_length))
        return WIRE_MALFORMED;
    return header.type == WIRE_OPEN ? take_open(receiver, &header, body)
                                    : take_proof(receiver, wire_get_proof(body));
}
