#include "common/records.h"

#include <assert.h>

#include "common/bytes.h"

/* A record's form is the low bits of the varint that holds its span. */
#define FORM_BITS 2
#define HASH_SIZE 8

/* An offset and a span of zero, which no record has. */
#define BARRIER_SIZE 2

/* Seven bits a byte, the lowest first; the top bit says that more follow. */
static uint8_t *put_varint(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

static bool get_varint(const uint8_t **next, const uint8_t *end, uint64_t *value)
{
    uint64_t sum = 0;
    for (unsigned shift = 0; shift < 64 && *next < end; shift += 7) {
        uint8_t byte = *(*next)++;
        /* The tenth byte has room for one bit. */
        if (shift == 63 && byte > 1)
            return false;
        sum |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) {
            *value = sum;
            return true;
        }
    }
    return false;
}

/* Small steps in either direction become small numbers. Both wrap modulo 2^64. */
static uint64_t zigzag(uint64_t step)
{
    return (step << 1) ^ (0 - (step >> 63));
}

static uint64_t unzigzag(uint64_t code)
{
    return (code >> 1) ^ (0 - (code & 1));
}

bool ranges_add(struct ranges *ranges, const uint8_t *content, uint32_t start, uint32_t end,
                uint32_t limit)
{
    if (ranges->length + RANGE_MAX_OVERHEAD + (end - start) > limit)
        return false;
    uint8_t *at = put_varint(ranges->data + ranges->length, start - ranges->end);
    at = put_varint(at, end - start);
    memcpy(at, content + start, end - start);
    ranges->length = (uint32_t)(at - ranges->data) + (end - start);
    ranges->end = end;
    return true;
}

bool records_have_room(const struct record_writer *writer, uint32_t span)
{
    return writer->length + BARRIER_SIZE + RECORD_MAX_OVERHEAD + span <= writer->capacity &&
           writer->spans + span <= RECORDS_MAX_SPANS && writer->count < RECORDS_MAX_COUNT;
}

bool records_have_room_for_copies(const struct record_writer *writer, uint32_t span)
{
    struct record_writer after = *writer;
    after.length += COPIES_MAX_OVERHEAD;
    after.spans += RECORD_MAX_COPIES * span;
    after.count += RECORD_MAX_COPIES;
    return records_have_room(&after, span);
}

static uint8_t *put_copies(struct record_writer *writer, uint8_t *at, const struct record *record)
{
    at = put_varint(at, record->copies.count);
    for (uint32_t i = 0; i < record->copies.count; i++) {
        const struct copy *copy = &record->copies.list[i];
        at = put_varint(at, copy->start);
        at = put_varint(at, copy->length);
        at = put_varint(at, zigzag(copy->source - record->offset));
        writer->spans += copy->length;
        writer->count++;
    }
    return at;
}

void records_put(struct record_writer *writer, const struct record *record)
{
    uint8_t *at = writer->body + writer->length;
    at = put_varint(at, zigzag(record->offset - writer->previous_end));
    at = put_varint(at, (uint64_t)record->span << FORM_BITS | record->form);
    if (record->form == RECORD_ON_COPIES)
        at = put_copies(writer, at, record);
    if (record->form != RECORD_WHOLE) {
        put_le64(at, record->hash);
        at = put_varint(at + HASH_SIZE, record->data_length);
    }
    memcpy(at, record->data, record->data_length);

    writer->length = (size_t)(at - writer->body) + record->data_length;
    writer->previous_end = record->offset + record->span;
    writer->spans += record->span;
    writer->count++;
    /* The caller has asked records_have_room(). */
    assert(writer->length <= writer->capacity);
}

void records_put_barrier(struct record_writer *writer)
{
    assert(writer->length + BARRIER_SIZE <= writer->capacity);
    memset(writer->body + writer->length, 0, BARRIER_SIZE);
    writer->length += BARRIER_SIZE;
}

/* With no `content`, only checks. One walk serves both, so that they cannot disagree. */
static bool walk_ranges(const struct record *record, uint8_t *content)
{
    const uint8_t *next = record->data, *end = next + record->data_length;
    for (uint64_t position = 0; next < end;) {
        uint64_t gap, length;
        if (!get_varint(&next, end, &gap) || !get_varint(&next, end, &length) ||
            gap > record->span - position || length > record->span - position - gap ||
            length == 0 || length > (size_t)(end - next))
            return false;
        if (content)
            memcpy(content + position + gap, next, length);
        next += length;
        position += gap + length;
    }
    return true;
}

/* Checks a stretch of the volume that a record writes or copies, and counts it. */
static bool admit(struct record_reader *reader, uint64_t offset, uint64_t length)
{
    if (length == 0 || length > RECORD_MAX_SPAN || offset > reader->volume_size ||
        length > reader->volume_size - offset)
        return false;
    reader->spans += length;
    return ++reader->count <= RECORDS_MAX_COUNT && reader->spans <= RECORDS_MAX_SPANS;
}

static bool get_copies(struct record_reader *reader, struct record *record)
{
    uint64_t count;
    if (!get_varint(&reader->next, reader->end, &count) || count > RECORD_MAX_COPIES)
        return false;
    while (record->copies.count < count) {
        uint64_t start, length, step;
        if (!get_varint(&reader->next, reader->end, &start) ||
            !get_varint(&reader->next, reader->end, &length) ||
            !get_varint(&reader->next, reader->end, &step))
            return false;
        uint64_t source = record->offset + unzigzag(step);
        if (start > record->span || length > record->span - start || !admit(reader, source, length))
            return false;
        record->copies.list[record->copies.count++] = (struct copy){source, start, length};
    }
    return true;
}

enum record_found records_next(struct record_reader *reader, struct record *record)
{
    if (reader->next == reader->end)
        return FOUND_END;

    uint64_t step, shape;
    if (!get_varint(&reader->next, reader->end, &step) ||
        !get_varint(&reader->next, reader->end, &shape))
        return FOUND_MALFORMED;
    if (step == 0 && shape == 0 && reader->takes_barrier) {
        reader->takes_barrier = false;
        return FOUND_BARRIER;
    }
    uint64_t form = shape & ((1 << FORM_BITS) - 1), span = shape >> FORM_BITS;
    uint64_t offset = reader->previous_end + unzigzag(step);
    if (!admit(reader, offset, span))
        return FOUND_MALFORMED;

    struct record found = {.form = form, .span = span, .offset = offset};
    if (form == RECORD_ON_COPIES && !get_copies(reader, &found))
        return FOUND_MALFORMED;
    uint64_t data_length = span;
    if (form != RECORD_WHOLE) {
        if (reader->end - reader->next < HASH_SIZE)
            return FOUND_MALFORMED;
        found.hash = get_le64(reader->next);
        reader->next += HASH_SIZE;
        if (!get_varint(&reader->next, reader->end, &data_length))
            return FOUND_MALFORMED;
    }
    if (data_length > span || data_length > (size_t)(reader->end - reader->next))
        return FOUND_MALFORMED;
    found.data = reader->next;
    found.data_length = data_length;
    if (form != RECORD_WHOLE && !walk_ranges(&found, NULL))
        return FOUND_MALFORMED;

    reader->next += data_length;
    reader->previous_end = offset + span;
    *record = found;
    return FOUND_RECORD;
}

void record_lay_ranges(const struct record *record, uint8_t *content)
{
    walk_ranges(record, content);
}
