/* Choosing the smallest form in which a piece can travel in a batch. */
#pragma once

#include "agent/volume/copies.h"

enum trim_method {
    TRIM_NONE,
    TRIM_BY_HINT,
    TRIM_BY_DIFFERENCE,
    TRIM_BY_ZEROS,
    TRIM_BY_COPIES,
};

/* Searches in vain use up the credit, which then comes back only slowly. */
struct copy_search {
    struct copy_sources sources;
    int credit;
};

/* What may be used to trim a piece. */
struct trim_means {
    const uint8_t *known; /* the content that the piece replaces, or NULL */
    const struct hint *hint;
    bool zeros;
    struct copy_search *search; /* or NULL */
};

/* Appends the piece's record, for which the writer must have room. */
enum trim_method trim_piece(struct record_writer *writer, const struct piece *piece,
                            struct trim_means means);

/* From a few samples: roughly what share of a long write LZ4 would leave, in percent. */
unsigned trim_sample_compression(const uint8_t *data, size_t length);

/* From a few samples: whether a whole block has much in common with `known` or with zeros. */
bool trim_looks_promising(const uint8_t *block, const uint8_t *known);
