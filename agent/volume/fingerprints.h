/*
 * Short hashes of the parts of very many blocks. They show which parts of a block have changed, and
 * where a twin of it is. Equal ones are only a guess, which rule 13 has the target check.
 */
#pragma once

#include "agent/volume/block_table.h"
#include "agent/volume/queue.h"

#define PART_SIZE 256
#define PARTS (VOLUME_BLOCK / PART_SIZE)

/* With 24 bits, a change is missed, and a batch refused, once in 4 GiB of changed parts. */
#define PRINT_SIZE 3

/* With more, a delta is not worth the read that it costs the target. */
#define MAX_DIFFERING_PARTS 12

#define FINGERPRINT_SECRET_SIZE 192

struct fingerprint {
    uint8_t parts[PARTS][PRINT_SIZE]; /* all zero where it is not known */
};

struct fingerprints {
    struct block_table table;
    struct fingerprint *by_slot;
    uint32_t *by_content; /* a lossy table of slots; what it says is checked against them */
    uint8_t secret[FINGERPRINT_SECRET_SIZE];
};

void fingerprints_init(struct fingerprints *prints, uint64_t memory_limit, uint64_t seed);
void fingerprints_clear(struct fingerprints *prints);

/* Never zero. */
uint32_t fingerprints_of_part(const struct fingerprints *prints, const uint8_t *part);
struct fingerprint fingerprints_take(const struct fingerprints *prints, const uint8_t *block);

/* A bit for each part. */
uint32_t fingerprint_differences(const struct fingerprint *a, const struct fingerprint *b);

/* NULL if there is none. Good until the next change. */
const struct fingerprint *fingerprints_find(const struct fingerprints *prints, uint64_t number);

/* From a few parts: whether `block` has much in common with what that block holds. */
bool fingerprints_resemble(const struct fingerprints *prints, uint64_t number,
                           const uint8_t *block);

#define MAX_TWINS 8

/* Gives blocks that have some of the same parts, and returns how many. It may miss one. */
unsigned fingerprints_suggest_twins(const struct fingerprints *prints,
                                    const struct fingerprint *wanted, uint64_t numbers[MAX_TWINS]);

void fingerprints_note(struct fingerprints *prints, uint64_t number,
                       const struct fingerprint *print, bool is_stream);

/* Some bytes within one block have changed. */
void fingerprints_forget_bytes(struct fingerprints *prints, uint64_t offset, uint32_t length);
