#include "agent/files/ring_reader.h"

#include <assert.h>
#include <string.h>

static_assert(sizeof(struct ring_memory) == RING_BYTES, "the entries fill the memory");

enum ring_reading ring_reader_next(struct ring_reader *reader, uint64_t word,
                                   struct ring_write *write)
{
    uint32_t end = word & RING_WORD_END;
    if (end == reader->position)
        return RING_READ_END;
    if (end < reader->position || end > RING_CAPACITY)
        return RING_READ_DAMAGE;

    /* Volatile, so that what is checked is what is used. */
    const uint8_t *start = reader->memory->entries + reader->position;
    struct ring_entry entry = *(const volatile struct ring_entry *)start;
    if (entry.length == 0 || entry.length > RING_MAX_WRITE ||
        ring_entry_bytes(entry.length) > end - reader->position)
        return RING_READ_DAMAGE;
    if (entry.offset > reader->file_size || entry.length > reader->file_size - entry.offset)
        return RING_READ_DAMAGE;

    write->offset = entry.offset;
    write->length = entry.length;
    memcpy(write->data, start + sizeof entry, entry.length);
    reader->position += ring_entry_bytes(entry.length);
    return RING_READ_WRITE;
}
