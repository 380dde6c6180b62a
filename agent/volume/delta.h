/* The delta encoder: choosing the smallest form in which a piece can travel in a batch. */
#pragma once

#include "agent/volume/copies.h"
#include "common/wire.h"

enum delta_method {
    DELTA_NONE,
    DELTA_BY_HINT,
    DELTA_BY_DIFFERENCE,
    DELTA_BY_ZEROS,
    DELTA_BY_COPIES,
    DELTA_BY_FINGERPRINT,
    DELTA_BY_TWIN,
};

/* For the debug log. */
const char *delta_method_name(enum delta_method method);

/* What may be used to make a piece smaller. */
struct delta_means {
    const uint8_t *cached; /* the content that the piece replaces, or NULL */
    const struct hint *hint;
    bool zeros;
    struct copy_search *search;          /* or NULL */
    const struct wire_key *key;          /* NULL for version 1 */
    const struct fingerprint *print;     /* of the piece; NULL where none may be used */
    const struct fingerprint *old_print; /* of the block that the piece replaces, or NULL */
    GHashTable *sources; /* with `search`: gains the number of each block that is copied from */
};

/* Appends the piece's record, for which the writer must have room. */
enum delta_method delta_encode(struct record_writer *writer, const struct piece *piece,
                               struct delta_means means);

/* From a few places: roughly what share of a long write LZ4 would leave, in percent. */
unsigned delta_estimate_compression(const uint8_t *data, size_t length);

/* From a few places: whether a whole block has much in common with `cached` or with zeros. */
bool delta_looks_promising(const uint8_t *block, const uint8_t *cached);
