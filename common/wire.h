/* Messages to the mailbox, and its status page. docs/wire-format.md is the specification. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/util.h"

#define WIRE_OLDEST_VERSION 1
#define WIRE_BARRIER_VERSION 2
#define WIRE_KEY_VERSION 2
#define WIRE_NEWEST_VERSION 2

#define WIRE_PRODUCT_ID "BASS-MAILBOX"

#define WIRE_HEADER_SIZE 56
#define WIRE_STATUS_SIZE 64
#define WIRE_PROOF_SIZE 24
#define WIRE_KEY_SIZE 16

/* libiscsi's largest first burst: a longer WRITE would cost a second round trip. */
#define WIRE_MAX_MESSAGE (256 * KIB)
#define WIRE_MAX_BODY (WIRE_MAX_MESSAGE - WIRE_HEADER_SIZE)
#define WIRE_MAX_PROOF_SPAN (64 * KIB)

enum wire_type {
    WIRE_OPEN = 1,  /* starts an epoch, which shuts out all older ones */
    WIRE_BATCH = 2, /* the body is records */
    WIRE_PROOF = 3, /* succeeds if a span of the volume has the given hash */
};

enum wire_flag {
    WIRE_FLUSH = 1,
    WIRE_COMPRESSED = 2,
    WIRE_CONTINUES = 4, /* compression may refer to the bodies of earlier batches */
};

enum wire_result {
    WIRE_DONE = 0,
    WIRE_MALFORMED = 1,
    WIRE_STALE = 2,
    WIRE_HASH_MISMATCH = 3,
    WIRE_IO_ERROR = 4,
};

struct wire_header {
    uint16_t version;
    uint8_t type, flags;
    uint32_t payload_length; /* as sent */
    uint32_t body_length;    /* once expanded */
    uint64_t instance, epoch, sequence;
};

struct wire_status {
    uint16_t oldest_version, newest_version;
    uint32_t result; /* of the batch `sequence` */
    uint64_t instance, epoch, sequence;
    uint64_t volume_size;
    uint32_t error_number; /* Linux's, with WIRE_IO_ERROR */
};

struct wire_proof {
    uint64_t offset, length, hash;
};

/* Must stay unknown to the guest's users: never log or show it. */
struct wire_key {
    uint8_t bytes[WIRE_KEY_SIZE];
};

/* Against accidents only: anyone can craft collisions. */
uint64_t wire_hash(const void *data, size_t length);

/* What a delta carries of its result: SipHash-2-4, or with a NULL key version 1's wire_hash(). */
uint64_t wire_span_check(const struct wire_key *key, const void *data, size_t length);

/* The checksum covers the expanded body, so that it also guards the compression history. */
void wire_put_header(uint8_t *message, const struct wire_header *header, const void *body);

/* Checks everything but the checksum; `length` may include padding. */
bool wire_get_header(const uint8_t *message, size_t length, struct wire_header *header);
bool wire_checksum_matches(const uint8_t *message, const void *body, size_t body_length);

void wire_put_status(uint8_t page[WIRE_STATUS_SIZE], const struct wire_status *status);
bool wire_get_status(const uint8_t page[WIRE_STATUS_SIZE], struct wire_status *status);

struct wire_proof wire_get_proof(const uint8_t body[WIRE_PROOF_SIZE]);

/*
 * Whole messages, of at most WIRE_HEADER_SIZE + WIRE_PROOF_SIZE bytes before their padding. A
 * proof, and an OPEN with a NULL key, have the oldest version, which every bass-target takes. An
 * OPEN's length is returned.
 */
size_t wire_put_open_message(uint8_t *message, uint64_t instance, uint64_t epoch,
                             const struct wire_key *key);
void wire_put_proof_message(uint8_t *message, uint64_t instance, const struct wire_proof *proof);
