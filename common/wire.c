#include "common/wire.h"

#include <assert.h>
#include <sodium/crypto_shorthash_siphash24.h>
#include <xxhash.h>

#include "common/bytes.h"

#define MAGIC_SIZE 8
#define HEADER_CHECKSUM_AT (WIRE_HEADER_SIZE - 8)
#define STATUS_CHECKSUM_AT (WIRE_STATUS_SIZE - 8)

static const uint8_t message_magic[MAGIC_SIZE] = {'B', 'A', 'S', 'S', 'M', 'A', 'I', 'L'};
static const uint8_t status_magic[MAGIC_SIZE] = {'B', 'A', 'S', 'S', 'I', 'N', 'F', 'O'};

uint64_t wire_hash(const void *data, size_t length)
{
    return XXH3_64bits(data, length);
}

uint64_t wire_span_check(const struct wire_key *key, const void *data, size_t length)
{
    static_assert(WIRE_KEY_SIZE == crypto_shorthash_siphash24_KEYBYTES, "the key is SipHash's");
    if (!key)
        return wire_hash(data, length);
    /* It has one implementation and no state, so it needs no sodium_init(). */
    uint8_t check[crypto_shorthash_siphash24_BYTES];
    crypto_shorthash_siphash24(check, data, length, key->bytes);
    return get_le64(check);
}

static uint64_t checksum(const uint8_t *message, const void *body, size_t body_length)
{
    return XXH3_64bits_withSeed(body, body_length, wire_hash(message, HEADER_CHECKSUM_AT));
}

void wire_put_header(uint8_t *message, const struct wire_header *header, const void *body)
{
    memcpy(message, message_magic, MAGIC_SIZE);
    put_le16(message + 8, header->version);
    message[10] = header->type;
    message[11] = header->flags;
    put_le32(message + 12, header->payload_length);
    put_le32(message + 16, header->body_length);
    put_le32(message + 20, 0);
    put_le64(message + 24, header->instance);
    put_le64(message + 32, header->epoch);
    put_le64(message + 40, header->sequence);
    put_le64(message + HEADER_CHECKSUM_AT, checksum(message, body, header->body_length));
}

static bool fits_type(const struct wire_header *header)
{
    switch (header->type) {
    case WIRE_OPEN:
        return header->flags == 0 &&
               header->body_length == (header->version >= WIRE_KEY_VERSION ? WIRE_KEY_SIZE : 0);
    case WIRE_PROOF:
        return header->flags == 0 && header->body_length == WIRE_PROOF_SIZE;
    case WIRE_BATCH:
        return (header->flags & ~(WIRE_FLUSH | WIRE_COMPRESSED | WIRE_CONTINUES)) == 0;
    default:
        return false;
    }
}

bool wire_get_header(const uint8_t *message, size_t length, struct wire_header *header)
{
    if (length < WIRE_HEADER_SIZE || memcmp(message, message_magic, MAGIC_SIZE) != 0 ||
        get_le32(message + 20) != 0)
        return false;

    struct wire_header found = {
        .version = get_le16(message + 8),
        .type = message[10],
        .flags = message[11],
        .payload_length = get_le32(message + 12),
        .body_length = get_le32(message + 16),
        .instance = get_le64(message + 24),
        .epoch = get_le64(message + 32),
        .sequence = get_le64(message + 40),
    };
    if (found.version < WIRE_OLDEST_VERSION || found.version > WIRE_NEWEST_VERSION)
        return false;
    if (!fits_type(&found) || found.body_length > WIRE_MAX_BODY ||
        found.payload_length > WIRE_MAX_BODY || found.payload_length > length - WIRE_HEADER_SIZE)
        return false;
    if (!(found.flags & WIRE_COMPRESSED) && found.payload_length != found.body_length)
        return false;
    *header = found;
    return true;
}

bool wire_checksum_matches(const uint8_t *message, const void *body, size_t body_length)
{
    return get_le64(message + HEADER_CHECKSUM_AT) == checksum(message, body, body_length);
}

void wire_put_status(uint8_t page[WIRE_STATUS_SIZE], const struct wire_status *status)
{
    memcpy(page, status_magic, MAGIC_SIZE);
    put_le16(page + 8, status->oldest_version);
    put_le16(page + 10, status->newest_version);
    put_le32(page + 12, status->result);
    put_le64(page + 16, status->instance);
    put_le64(page + 24, status->epoch);
    put_le64(page + 32, status->sequence);
    put_le64(page + 40, status->volume_size);
    put_le32(page + 48, status->error_number);
    put_le32(page + 52, 0);
    put_le64(page + STATUS_CHECKSUM_AT, wire_hash(page, STATUS_CHECKSUM_AT));
}

bool wire_get_status(const uint8_t page[WIRE_STATUS_SIZE], struct wire_status *status)
{
    if (memcmp(page, status_magic, MAGIC_SIZE) != 0 ||
        get_le64(page + STATUS_CHECKSUM_AT) != wire_hash(page, STATUS_CHECKSUM_AT))
        return false;
    *status = (struct wire_status){
        .oldest_version = get_le16(page + 8),
        .newest_version = get_le16(page + 10),
        .result = get_le32(page + 12),
        .instance = get_le64(page + 16),
        .epoch = get_le64(page + 24),
        .sequence = get_le64(page + 32),
        .volume_size = get_le64(page + 40),
        .error_number = get_le32(page + 48),
    };
    return true;
}

static void put_proof(uint8_t body[WIRE_PROOF_SIZE], const struct wire_proof *proof)
{
    put_le64(body, proof->offset);
    put_le64(body + 8, proof->length);
    put_le64(body + 16, proof->hash);
}

struct wire_proof wire_get_proof(const uint8_t body[WIRE_PROOF_SIZE])
{
    return (struct wire_proof){get_le64(body), get_le64(body + 8), get_le64(body + 16)};
}

size_t wire_put_open_message(uint8_t *message, uint64_t instance, uint64_t epoch,
                             const struct wire_key *key)
{
    struct wire_header header = {
        .version = WIRE_OLDEST_VERSION, .type = WIRE_OPEN, .instance = instance, .epoch = epoch};
    if (key) {
        header.version = WIRE_KEY_VERSION;
        header.payload_length = header.body_length = WIRE_KEY_SIZE;
        memcpy(message + WIRE_HEADER_SIZE, key->bytes, WIRE_KEY_SIZE);
    }
    wire_put_header(message, &header, message + WIRE_HEADER_SIZE);
    return WIRE_HEADER_SIZE + header.body_length;
}

void wire_put_proof_message(uint8_t *message, uint64_t instance, const struct wire_proof *proof)
{
    struct wire_header header = {
        .version = WIRE_OLDEST_VERSION,
        .type = WIRE_PROOF,
        .payload_length = WIRE_PROOF_SIZE,
        .body_length = WIRE_PROOF_SIZE,
        .instance = instance,
    };
    put_proof(message + WIRE_HEADER_SIZE, proof);
    wire_put_header(message, &header, message + WIRE_HEADER_SIZE);
}
