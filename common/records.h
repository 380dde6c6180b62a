/* The body of a batch: a run of records, each of which sets one span of the volume. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/util.h"

#define RECORD_MAX_SPAN 4096
#define RECORD_MAX_COPIES 6

/* These bound the work and memory that a batch can ask for. A copy counts as a record does. */
#define RECORDS_MAX_COUNT 16384
#define RECORDS_MAX_SPANS (8 * MIB)

/* Offset 10, span and form 3, hash 8, the length of the ranges 2. */
#define RECORD_MAX_OVERHEAD 23

/* The count 1; for each, the start 2, the length 2 and the source 10. */
#define COPIES_MAX_OVERHEAD (1 + 14 * RECORD_MAX_COPIES)

/* A range's gap and length, 2 bytes each. */
#define RANGE_MAX_OVERHEAD 4

enum record_form {
    RECORD_WHOLE,     /* the data is the span's content */
    RECORD_ON_STORED, /* the data is ranges, to lay over what the volume held before the batch */
    RECORD_ON_ZEROS,  /* the data is ranges, to lay over zeros */
    RECORD_ON_COPIES, /* the data is ranges, to lay over zeros with copies on them */
};

/* Bytes that the volume held before the batch, at any place. */
struct copy {
    uint64_t source;
    uint32_t start, length; /* within the span */
};

struct copies {
    uint32_t count;
    struct copy list[RECORD_MAX_COPIES];
};

struct record {
    enum record_form form;
    uint32_t span;
    uint64_t offset;
    uint64_t hash; /* of the span's new content, in the forms with ranges */
    const uint8_t *data;
    uint32_t data_length;
    struct copies copies;
};

/* The ranges of one record while they are collected, in ascending order. */
struct ranges {
    uint32_t length; /* of `data` */
    uint32_t end;    /* of the last range, within the span */
    uint8_t data[RECORD_MAX_SPAN];
};

static inline void ranges_clear(struct ranges *ranges)
{
    ranges->length = ranges->end = 0;
}

/* Adds content[start..end). False if the data could pass `limit`, at most RECORD_MAX_SPAN. */
bool ranges_add(struct ranges *ranges, const uint8_t *content, uint32_t start, uint32_t end,
                uint32_t limit);

struct record_writer {
    uint8_t *body;
    size_t length, capacity;
    uint64_t previous_end, spans;
    uint32_t count;
};

/* Whether a record of this span fits, provided that its data is no longer than the span. */
bool records_have_room(const struct record_writer *writer, uint32_t span);
bool records_have_room_for_copies(const struct record_writer *writer, uint32_t span);
void records_put(struct record_writer *writer, const struct record *record);

/* The store is synced here, before any later record is written. There is room for one a batch. */
void records_put_barrier(struct record_writer *writer);

struct record_reader {
    const uint8_t *next, *end;
    uint64_t volume_size;
    bool takes_barrier; /* the version has them, and this body has had none yet */
    uint64_t previous_end, spans;
    uint32_t count;
};

enum record_found {
    FOUND_MALFORMED,
    FOUND_END,
    FOUND_RECORD, /* which is in bounds in every way */
    FOUND_BARRIER,
};

enum record_found records_next(struct record_reader *reader, struct record *record);

/* Lays the ranges of a record from records_next() over the base in `content`. */
void record_lay_ranges(const struct record *record, uint8_t *content);
