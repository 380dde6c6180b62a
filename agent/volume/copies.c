#include "agent/volume/copies.h"

#include <string.h>

/* The unit in which a base is right or wrong. */
#define STEP 16

/* A copied stretch this long is sure to contain one of the source's anchors. */
#define SEARCH_LENGTH (ANCHOR_SPACING + ANCHOR_SIZE)

/* After a search in vain, how far on the next one starts. */
#define LEAP 1024

#define SEARCH_PRICE 64 /* in credit, of which each block that is worth a search brings 1 */
#define SEARCH_REWARD (8 * SEARCH_PRICE)
#define MAX_CREDIT (32 * SEARCH_PRICE)

/* The journal and metadata have no program, and must not use up each other's credit. */
static int *credit_of(struct copy_search *search, struct block_origin writer)
{
    return &search->credits[writer.program ?: PROGRAM_NUMBERS + writer.block_class];
}

bool copy_search_begin(struct copy_search *search, struct block_origin writer)
{
    bool may_search = ++*credit_of(search, writer) >= 0;
    stats_add(&search->cache->stats->skipped_searches, !may_search);
    return may_search;
}

void copy_search_end(struct copy_search *search, struct block_origin writer, bool has_paid)
{
    int *credit = credit_of(search, writer);
    *credit = MIN(*credit + (has_paid ? SEARCH_REWARD : -SEARCH_PRICE), MAX_CREDIT);
}

static void consider_twin(const struct copy_search *search, uint64_t number,
                          const struct fingerprint *wanted, struct twin *best)
{
    const struct fingerprint *print = fingerprints_find(&search->cache->fingerprints, number);
    if (!print)
        return;
    struct twin twin = {number * VOLUME_BLOCK, fingerprint_differences(wanted, print)};
    if (__builtin_popcount(twin.differences) < __builtin_popcount(best->differences) &&
        !queue_blocks_read(search->queue, twin.offset, VOLUME_BLOCK))
        *best = twin;
}

/* A copy mostly goes on where it was, which also bridges what the lossy index has lost. */
bool copies_find_twin(struct copy_search *search, uint64_t offset, const struct fingerprint *wanted,
                      struct twin *twin)
{
    struct twin best = {.differences = UINT32_MAX};
    consider_twin(search, offset / VOLUME_BLOCK + search->twin_distance, wanted, &best);
    uint64_t numbers[MAX_TWINS];
    unsigned count = best.differences
                         ? fingerprints_suggest_twins(&search->cache->fingerprints, wanted, numbers)
                         : 0;
    for (unsigned i = 0; i < count; i++)
        consider_twin(search, numbers[i], wanted, &best);
    if (__builtin_popcount(best.differences) > MAX_DIFFERING_PARTS)
        return false;
    search->twin_distance = best.offset / VOLUME_BLOCK - offset / VOLUME_BLOCK;
    *twin = best;
    return true;
}

static bool agrees(const uint8_t *a, const uint8_t *b)
{
    return memcmp(a, b, STEP) == 0;
}

/*
 * With byte `at` of the piece lined up with the anchor: everything from the first to the last step
 * in which the source is right and the base is wrong. Ranges mend what is wrong in between.
 */
static struct copy widen(const struct piece *piece, const uint8_t *base, uint32_t at,
                         struct anchor anchor)
{
    uint32_t before = MIN(at, anchor.offset % VOLUME_BLOCK);
    uint32_t after = MIN(piece->length - at, VOLUME_BLOCK - anchor.offset % VOLUME_BLOCK);
    const uint8_t *wanted = piece->data + (at - before), *source = anchor.content - before;
    base += at - before;

    uint32_t start = 0, end = before + after;
    while (start < before &&
           (!agrees(wanted + start, source + start) || agrees(wanted + start, base + start)))
        start = MIN(start + STEP, before);
    while (end - STEP > before && (!agrees(wanted + end - STEP, source + end - STEP) ||
                                   agrees(wanted + end - STEP, base + end - STEP)))
        end = MAX(end - STEP, before + STEP);
    return (struct copy){anchor.offset - before + start, at - before + start, end - start};
}

static bool find_anchor(const struct copy_search *search, const struct piece *piece, uint32_t *at,
                        struct anchor *anchor)
{
    for (uint32_t last = MIN(*at + ANCHOR_SPACING, piece->length - ANCHOR_SIZE); *at <= last; ++*at)
        if (block_cache_find_anchor(&search->cache->memory, piece->data + *at, anchor) &&
            !queue_blocks_read(search->queue, anchor->offset, 1))
            return true;
    return false;
}

bool copies_find(const struct copy_search *search, const struct piece *piece, uint8_t *base,
                 struct copies *copies)
{
    uint32_t had = copies->count;
    for (uint32_t at = 0;
         at + SEARCH_LENGTH <= piece->length && copies->count < RECORD_MAX_COPIES;) {
        /* A short change is cheaper to send than to look for. */
        uint32_t middle = at + SEARCH_LENGTH / 2;
        if (agrees(piece->data + at, base + at) || agrees(piece->data + middle, base + middle)) {
            at += STEP;
            continue;
        }
        struct anchor anchor;
        if (!find_anchor(search, piece, &at, &anchor)) {
            at += LEAP - ANCHOR_SPACING;
            continue;
        }
        struct copy copy = widen(piece, base, at, anchor);
        memcpy(base + copy.start, anchor.content - (anchor.offset - copy.source), copy.length);
        copies->list[copies->count++] = copy;
        at = copy.start + copy.length;
    }
    return copies->count > had;
}
