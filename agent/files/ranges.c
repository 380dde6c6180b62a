#include "agent/files/ranges.h"

#include <string.h>

#include "common/util.h"

/* The first range that has any of the bytes from `start` up to `end`, or NULL. */
static struct range *first_in(const struct range_store *store, uint64_t start, uint64_t end)
{
    if (start >= end)
        return NULL;
    /* One that ends in a later page is not looked at, which would be a cache miss. */
    uint64_t last_page = round_down(end - 1, RANGE_PAGE_SIZE);
    uint64_t limit = last_page + MIN(RANGE_PAGE_SIZE, UINT64_MAX - last_page);
    struct range *range = btree_above(store->tree, start, limit);
    return range && range->offset < end ? range : NULL;
}

static struct range *range_new(uint64_t start, uint64_t end)
{
    struct range *range = g_malloc(sizeof *range + (end - start));
    range->offset = start;
    range->length = end - start;
    return range;
}

static void insert(struct range_store *store, struct range *range)
{
    btree_insert(&store->tree, range_end(range), range);
    store->bytes += range->length;
    store->count++;
}

/* Copies the part of `range` that falls within a buffer for the file from `start` up to `end`. */
static void copy_overlap(const struct range *range, uint8_t *buffer, uint64_t start, uint64_t end)
{
    uint64_t from = MAX(start, range->offset), to = MIN(end, range_end(range));
    memcpy(buffer + (from - start), range->data + (from - range->offset), to - from);
}

static void put_in_page(struct range_store *store, uint64_t start, const void *data, size_t length)
{
    uint64_t end = start + length;
    /* One byte more on each side finds the neighbours that only touch, but not in other pages. */
    uint64_t reach_start = start - (start % RANGE_PAGE_SIZE != 0);
    uint64_t reach_end = end + (end % RANGE_PAGE_SIZE != 0);

    struct range *first = first_in(store, reach_start, reach_end);
    if (first && first->offset <= start && end <= range_end(first)) {
        memcpy(first->data + (start - first->offset), data, length);
        return;
    }

    uint64_t merged_start = start, merged_end = end;
    unsigned neighbours = 0;
    for (const struct range *range = first; range;
         range = first_in(store, range_end(range), reach_end)) {
        merged_start = MIN(merged_start, range->offset);
        merged_end = MAX(merged_end, range_end(range));
        neighbours++;
    }

    struct range *merged = range_new(merged_start, merged_end);
    for (; neighbours > 0; neighbours--) {
        g_autofree struct range *old = ranges_take(store, merged_start);
        copy_overlap(old, merged->data, merged_start, merged_end);
    }
    memcpy(merged->data + (start - merged_start), data, length);
    insert(store, merged);
}

void ranges_put(struct range_store *store, uint64_t offset, const void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        size_t part = MIN(length - done, RANGE_PAGE_SIZE - (offset + done) % RANGE_PAGE_SIZE);
        put_in_page(store, offset + done, (const uint8_t *)data + done, part);
        done += part;
    }
}

static void keep_part(struct range_store *store, const struct range *range, uint64_t start,
                      uint64_t end)
{
    if (start >= end)
        return;
    struct range *part = range_new(start, end);
    copy_overlap(range, part->data, start, end);
    insert(store, part);
}

void ranges_erase(struct range_store *store, uint64_t start, uint64_t end)
{
    struct range *range;
    while ((range = first_in(store, start, end))) {
        ranges_take(store, start);
        keep_part(store, range, range->offset, start);
        keep_part(store, range, end, range_end(range));
        g_free(range);
    }
}

void ranges_apply(const struct range_store *store, uint64_t offset, void *buffer, size_t length)
{
    uint64_t end = offset + length;
    for (const struct range *range = first_in(store, offset, end); range;
         range = first_in(store, range_end(range), end))
        copy_overlap(range, buffer, offset, end);
}

bool ranges_cover(const struct range_store *store, uint64_t start, uint64_t end)
{
    const struct range *range;
    while (start < end && (range = first_in(store, start, start + 1)))
        start = range_end(range);
    return start >= end;
}

struct range *ranges_take(struct range_store *store, uint64_t offset)
{
    struct range *range = btree_take_above(&store->tree, offset);
    if (range) {
        store->bytes -= range->length;
        store->count--;
    }
    return range;
}
