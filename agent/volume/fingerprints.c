#include "agent/volume/fingerprints.h"

#include <string.h>

#define XXH_INLINE_ALL /* for a fixed length, that makes it several times as fast */
#include <xxhash.h>

#define VALUE_SIZE (sizeof(struct fingerprint) + sizeof(uint32_t))

/* Of a stream, one block in so many can be found by content; its neighbours follow. */
#define STREAM_STRIDE 7

#define KEYS 2
#define BUCKET_SIZE (MAX_TWINS / KEYS)

/*
 * A block can be found by two pairs of its parts, so that one change does not hide it. These are
 * the first of each pair. They are not the ends, where a database stamps its pages.
 */
static const unsigned key_parts[KEYS] = {3, 10};

void fingerprints_init(struct fingerprints *prints, uint64_t memory_limit, uint64_t seed)
{
    block_table_init(&prints->table, memory_limit / (BLOCK_TABLE_BYTES_PER_SLOT + VALUE_SIZE),
                     VALUE_SIZE);
    prints->by_slot = prints->table.values;
    if (prints->by_slot)
        prints->by_content = (uint32_t *)(prints->by_slot + prints->table.slots);
    for (uint64_t at = 0; at < sizeof prints->secret; at += sizeof at) {
        uint64_t word = XXH3_64bits_withSeed(&at, sizeof at, seed);
        memcpy(prints->secret + at, &word, sizeof word);
    }
}

void fingerprints_clear(struct fingerprints *prints)
{
    block_table_clear(&prints->table);
}

uint32_t fingerprints_of_part(const struct fingerprints *prints, const uint8_t *part)
{
    uint64_t hash = XXH3_64bits_withSecret(part, PART_SIZE, prints->secret, sizeof prints->secret);
    return hash >> (64 - 8 * PRINT_SIZE) ?: 1;
}

static uint32_t print_at(const struct fingerprint *print, unsigned part)
{
    const uint8_t *bytes = print->parts[part];
    return bytes[0] | bytes[1] << 8 | bytes[2] << 16;
}

struct fingerprint fingerprints_take(const struct fingerprints *prints, const uint8_t *block)
{
    struct fingerprint print;
    for (unsigned part = 0; part < PARTS; part++) {
        uint32_t value = fingerprints_of_part(prints, block + part * PART_SIZE);
        memcpy(print.parts[part], (uint8_t[]){value, value >> 8, value >> 16}, PRINT_SIZE);
    }
    return print;
}

uint32_t fingerprint_differences(const struct fingerprint *a, const struct fingerprint *b)
{
    uint32_t differences = 0;
    for (unsigned part = 0; part < PARTS; part++)
        differences |= (uint32_t)(print_at(a, part) != print_at(b, part)) << part;
    return differences;
}

const struct fingerprint *fingerprints_find(const struct fingerprints *prints, uint64_t number)
{
    uint32_t slot = block_table_find(&prints->table, number);
    return slot == NO_SLOT ? NULL : &prints->by_slot[slot];
}

bool fingerprints_resemble(const struct fingerprints *prints, uint64_t number, const uint8_t *block)
{
    const struct fingerprint *old = fingerprints_find(prints, number);
    for (unsigned key = 0; old && key < KEYS; key++) {
        unsigned part = key_parts[key];
        if (fingerprints_of_part(prints, block + part * PART_SIZE) == print_at(old, part))
            return true;
    }
    return false;
}

static uint64_t key_of(const struct fingerprint *print, unsigned key)
{
    return (uint64_t)print_at(print, key_parts[key]) << 8 * PRINT_SIZE |
           print_at(print, key_parts[key] + 1);
}

/* Its slots, the newest first. */
static uint32_t *bucket_of(const struct fingerprints *prints, uint64_t key_value)
{
    return &prints->by_content[key_value % (prints->table.slots / BUCKET_SIZE) * BUCKET_SIZE];
}

unsigned fingerprints_suggest_twins(const struct fingerprints *prints,
                                    const struct fingerprint *wanted, uint64_t numbers[MAX_TWINS])
{
    unsigned count = 0;
    for (unsigned key = 0; key < KEYS && prints->table.slots > 0; key++) {
        uint64_t value = key_of(wanted, key);
        const uint32_t *bucket = bucket_of(prints, value);
        for (unsigned i = 0; i < BUCKET_SIZE; i++)
            if (key_of(&prints->by_slot[bucket[i]], key) == value)
                count += block_table_number(&prints->table, bucket[i], &numbers[count]);
    }
    return count;
}

static void put_first(uint32_t *bucket, uint32_t slot)
{
    unsigned from = 0;
    while (from < BUCKET_SIZE - 1 && bucket[from] != slot)
        from++;
    memmove(bucket + 1, bucket, from * sizeof *bucket);
    bucket[0] = slot;
}

/* Any block may be rewritten, so only streams rank lower than others. */
void fingerprints_note(struct fingerprints *prints, uint64_t number,
                       const struct fingerprint *print, bool is_stream)
{
    enum block_class rank = is_stream ? CLASS_STREAM : CLASS_DATA;
    uint32_t slot = block_table_find(&prints->table, number);
    if (slot != NO_SLOT)
        block_table_use(&prints->table, slot, rank);
    else if ((slot = block_table_add(&prints->table, number, rank)) == NO_SLOT)
        return;
    prints->by_slot[slot] = *print;
    if (is_stream && number % STREAM_STRIDE != 0)
        return;
    for (unsigned key = 0; key < KEYS; key++)
        put_first(bucket_of(prints, key_of(print, key)), slot);
}

void fingerprints_forget_bytes(struct fingerprints *prints, uint64_t offset, uint32_t length)
{
    uint32_t slot = block_table_find(&prints->table, offset / VOLUME_BLOCK);
    uint32_t start = offset % VOLUME_BLOCK;
    for (uint32_t part = start / PART_SIZE; slot != NO_SLOT && part * PART_SIZE < start + length;
         part++)
        memset(prints->by_slot[slot].parts[part], 0, PRINT_SIZE);
}
