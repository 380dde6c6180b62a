/* A program's ring, which it changes between any two steps of the reader. */
#include <stdlib.h>

#include "agent/files/ring_reader.h"
#include "tests/fuzz/fuzz.h"

/* One of the program's stores, and then how far it says that it has committed. */
struct step {
    uint64_t offset, length;
    uint32_t end;
    uint16_t place;
    uint16_t reads;
};

static void read_some(struct ring_reader *reader, struct step step)
{
    struct ring_write write;
    for (unsigned i = 0; i <= step.reads; i++) {
        uint32_t before = reader->position;
        enum ring_reading reading = ring_reader_next(reader, step.end, &write);
        g_assert((reading == RING_READ_END) == (before == (step.end & RING_WORD_END)));
        if (reading != RING_READ_WRITE) {
            g_assert(reader->position == before);
            return;
        }
        g_assert(write.length > 0 && write.length <= RING_MAX_WRITE);
        g_assert((__uint128_t)write.offset + write.length <= reader->file_size);
        const uint8_t *data = reader->memory->entries + before + sizeof(struct ring_entry);
        g_assert(data + write.length <= reader->memory->entries + reader->position);
        g_assert(reader->position <= (step.end & RING_WORD_END));
        g_assert(memcmp(write.data, data, write.length) == 0);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct ring_reader reader = {0};
    struct step step;
    if (size < sizeof reader.file_size)
        return 0;
    memcpy(&reader.file_size, data, sizeof reader.file_size);

    /* On the heap, where a read past its end is caught. Long entries lead there in a few steps. */
    struct ring_memory *memory = aligned_alloc(RING_ALIGNMENT, RING_BYTES);
    memset(memory, 0, RING_BYTES);
    for (size_t at = 0; at < RING_CAPACITY; at += RING_ALIGNMENT)
        *(struct ring_entry *)(memory->entries + at) = (struct ring_entry){0, RING_MAX_WRITE};
    reader.memory = memory;

    for (size_t at = sizeof reader.file_size; at + sizeof step <= size; at += sizeof step) {
        memcpy(&step, data + at, sizeof step);
        size_t place = (reader.position + step.place * RING_ALIGNMENT) % RING_CAPACITY;
        *(struct ring_entry *)(memory->entries + place) =
            (struct ring_entry){step.offset, step.length};
        read_some(&reader, step);
    }
    free(memory);
    return 0;
}
