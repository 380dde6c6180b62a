#include "agent/volume/delta.h"

#include <assert.h>
#include <lz4.h>
#include <string.h>

#include "common/wire.h"

/* Changes are mapped as hints are: a bit for every 8 bytes. */
#define GRAIN HINT_BYTES_PER_BIT
#define GRAINS (64 * HINT_WORDS)

/* Below this, a hash and a range cost about as much as a delta could save. */
#define MIN_DELTA_LENGTH 64

#define MIN_COST_FOR_TWIN PART_SIZE
#define MIN_COST_TO_SEARCH 512

#define TRIAL_COUNT 2
#define TRIAL_SIZE VOLUME_BLOCK
#define GLANCE_SIZE 32

typedef uint64_t chunk __attribute__((vector_size(8 * GRAIN), aligned(1), may_alias));

static const uint8_t zeros[VOLUME_BLOCK];

/* One way to send a piece. */
struct candidate {
    enum delta_method method;
    const uint8_t *base; /* NULL where only the target knows it */
    struct hint changes;
    uint32_t cost;
    struct copies copies; /* that make up the base */
};

const char *delta_method_name(enum delta_method method)
{
    static const char *const names[] = {
        [DELTA_NONE] = "whole",
        [DELTA_BY_HINT] = "as hinted ranges",
        [DELTA_BY_DIFFERENCE] = "as a difference",
        [DELTA_BY_ZEROS] = "as ranges on zeros",
        [DELTA_BY_COPIES] = "as ranges on copies",
        [DELTA_BY_FINGERPRINT] = "as the parts that its fingerprint lacks",
        [DELTA_BY_TWIN] = "as a copy of its twin",
    };
    return names[method];
}

static struct hint map_changes(const uint8_t *content, const uint8_t *base, uint32_t length)
{
    struct hint changes = {0};
    uint32_t at = 0;
    for (; at + sizeof(chunk) <= length; at += sizeof(chunk)) {
        chunk differs = (chunk)(*(const chunk *)(content + at) != *(const chunk *)(base + at));
        chunk bits = differs & (chunk){1, 2, 4, 8, 16, 32, 64, 128};
        uint64_t byte =
            bits[0] | bits[1] | bits[2] | bits[3] | bits[4] | bits[5] | bits[6] | bits[7];
        changes.words[at / GRAIN / 64] |= byte << (at / GRAIN % 64);
    }
    for (; at < length; at += GRAIN) {
        /* With a constant length, this is one comparison and no call. */
        bool differs = length - at >= GRAIN ? memcmp(content + at, base + at, GRAIN) != 0
                                            : memcmp(content + at, base + at, length - at) != 0;
        changes.words[at / GRAIN / 64] |= (uint64_t)differs << (at / GRAIN % 64);
    }
    return changes;
}

static void consider(struct candidate *best, enum delta_method method, const uint8_t *base,
                     struct hint changes)
{
    uint32_t cost = 0;
    for (int word = 0; word < HINT_WORDS; word++)
        if (changes.words[word])
            cost += GRAIN * __builtin_popcountll(changes.words[word]);
    if (cost < best->cost)
        *best = (struct candidate){method, base, changes, .cost = cost};
}

/* The first grain from `from` on whose bit is `value`, or GRAINS. */
static uint32_t find_grain(const struct hint *changes, uint32_t from, bool value)
{
    for (; from < GRAINS; from = (from / 64 + 1) * 64) {
        uint64_t word = changes->words[from / 64];
        word = (value ? word : ~word) >> (from % 64);
        if (word)
            return from + __builtin_ctzll(word);
    }
    return GRAINS;
}

static bool collect_ranges(struct ranges *ranges, const struct piece *piece,
                           const struct candidate *way)
{
    ranges_clear(ranges);
    for (uint32_t first, past = 0; (first = find_grain(&way->changes, past, true)) < GRAINS;) {
        past = find_grain(&way->changes, first, false);
        uint32_t start = first * GRAIN, end = MIN(past * GRAIN, piece->length);
        while (way->base && piece->data[start] == way->base[start])
            start++;
        while (way->base && piece->data[end - 1] == way->base[end - 1])
            end--;
        if (!ranges_add(ranges, piece->data, start, end, piece->length - RECORD_MAX_OVERHEAD))
            return false;
    }
    return true;
}

/* A part is half a word of a map of changes. */
static struct hint map_parts(uint32_t parts)
{
    static_assert(PARTS == 2 * HINT_WORDS, "see above");
    struct hint changes = {0};
    for (unsigned part = 0; part < PARTS; part++)
        if (parts & 1U << part)
            changes.words[part / 2] |= (uint64_t)UINT32_MAX << part % 2 * 32;
    return changes;
}

static uint32_t parts_in(const struct hint *changes)
{
    uint32_t parts = 0;
    for (unsigned part = 0; part < PARTS; part++)
        parts |= (uint32_t)((uint32_t)(changes->words[part / 2] >> part % 2 * 32) != 0) << part;
    return parts;
}

/* For a block whose old content is not at hand. A fingerprint also exposes most wrong hints. */
static void consider_guesses(struct candidate *best, struct delta_means means)
{
    if (means.old_print) {
        uint32_t changed = fingerprint_differences(means.print, means.old_print);
        uint32_t known = fingerprint_differences(&(struct fingerprint){0}, means.old_print);
        if (__builtin_popcount(changed) <= MAX_DIFFERING_PARTS)
            consider(best, DELTA_BY_FINGERPRINT, NULL, map_parts(changed));
        if (means.hint && changed & known & ~parts_in(means.hint))
            return;
    }
    if (means.hint)
        consider(best, DELTA_BY_HINT, NULL, *means.hint);
}

static void consider_twin(struct candidate *best, const struct piece *piece,
                          struct delta_means means)
{
    struct twin twin;
    if (!copies_find_twin(means.search, piece->offset, means.print, &twin))
        return;
    const uint8_t *base = block_cache_peek(&means.search->cache->memory, twin.offset);
    struct candidate copied = {.cost = best->cost - COPIES_MAX_OVERHEAD};
    consider(&copied, DELTA_BY_TWIN, base,
             base ? map_changes(piece->data, base, VOLUME_BLOCK) : map_parts(twin.differences));
    copied.copies = (struct copies){1, {{twin.offset, 0, VOLUME_BLOCK}}};
    if (copied.method == DELTA_BY_TWIN)
        *best = copied;
}

static void consider_copies(struct candidate *best, const struct piece *piece,
                            const struct copy_search *search, uint8_t *base)
{
    struct copies copies = best->base ? best->copies : (struct copies){0};
    /* What the piece has in common with its own place is a copy like any other. */
    if (best->method == DELTA_BY_DIFFERENCE)
        copies.list[copies.count++] = (struct copy){piece->offset, 0, piece->length};
    memcpy(base, best->base ?: zeros, piece->length);

    struct candidate copied = {.cost = best->cost - COPIES_MAX_OVERHEAD};
    if (copies_find(search, piece, base, &copies))
        consider(&copied, DELTA_BY_COPIES, base, map_changes(piece->data, base, piece->length));
    copied.copies = copies;
    if (copied.method == DELTA_BY_COPIES)
        *best = copied;
}

/* A look for a twin costs less than compressing the block, so only the other search needs credit.
 */
static void search_elsewhere(struct candidate *best, const struct piece *piece,
                             struct delta_means means, uint8_t *base)
{
    if (means.print)
        consider_twin(best, piece, means);
    if (best->cost < MIN_COST_TO_SEARCH || !copy_search_begin(means.search, piece->origin))
        return;
    consider_copies(best, piece, means.search, base);
    copy_search_end(means.search, piece->origin, best->method == DELTA_BY_COPIES);
}

enum delta_method delta_encode(struct record_writer *writer, const struct piece *piece,
                               struct delta_means means)
{
    /*
     * Zeros come first and so win a tie. They must: a freshly allocated block has a hint, but
     * what lies under it at the target is whatever was there before.
     */
    struct candidate best = {.method = DELTA_NONE, .cost = piece->length};
    if (piece->length >= MIN_DELTA_LENGTH) {
        if (means.zeros || means.hint)
            consider(&best, DELTA_BY_ZEROS, zeros, map_changes(piece->data, zeros, piece->length));
        if (means.cached)
            consider(&best, DELTA_BY_DIFFERENCE, means.cached,
                     map_changes(piece->data, means.cached, piece->length));
        else
            consider_guesses(&best, means);
    }
    uint8_t base[VOLUME_BLOCK];
    if (means.search && best.cost >= MIN_COST_FOR_TWIN &&
        records_have_room_for_copies(writer, piece->length))
        search_elsewhere(&best, piece, means, base);

    struct record record = {.form = RECORD_WHOLE,
                            .span = piece->length,
                            .offset = piece->offset,
                            .data = piece->data,
                            .data_length = piece->length};
    struct ranges ranges;
    if (best.method != DELTA_NONE && collect_ranges(&ranges, piece, &best)) {
        record.form = best.copies.count > 0           ? RECORD_ON_COPIES
                      : best.method == DELTA_BY_ZEROS ? RECORD_ON_ZEROS
                                                      : RECORD_ON_STORED;
        record.copies = best.copies;
        record.hash = wire_span_check(means.key, piece->data, piece->length);
        record.data = ranges.data;
        record.data_length = ranges.length;
    }
    for (uint32_t i = 0; i < record.copies.count; i++)
        g_hash_table_add(means.sources,
                         GSIZE_TO_POINTER(record.copies.list[i].source / VOLUME_BLOCK));
    records_put(writer, &record);
    return record.form == RECORD_WHOLE ? DELTA_NONE : best.method;
}

unsigned delta_estimate_compression(const uint8_t *data, size_t length)
{
    char output[LZ4_COMPRESSBOUND(TRIAL_SIZE)];
    unsigned total = 0;
    for (size_t trial = 0; trial < TRIAL_COUNT; trial++) {
        size_t at = (length - TRIAL_SIZE) * (2 * trial + 1) / (2 * TRIAL_COUNT);
        total += LZ4_compress_default((const char *)data + at, output, TRIAL_SIZE, sizeof output);
    }
    return 100 * total / (TRIAL_COUNT * TRIAL_SIZE);
}

bool delta_looks_promising(const uint8_t *block, const uint8_t *cached)
{
    for (size_t end = VOLUME_BLOCK; end > 0; end -= VOLUME_BLOCK / 4) {
        size_t at = end - GLANCE_SIZE;
        if (memcmp(block + at, zeros, GLANCE_SIZE) == 0 ||
            (cached && memcmp(block + at, cached + at, GLANCE_SIZE) == 0))
            return true;
    }
    return false;
}
