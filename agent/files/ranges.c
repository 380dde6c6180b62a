#include "agent/files/ranges.h"

#include <string.h>

#include "common/util.h"

/* A key points to an offset: a range's own, which is its first field, or one that is sought. */
static int compare_offsets(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static struct range *range_of(GTreeNode *node)
{
    return node ? g_tree_node_key(node) : NULL;
}

static GTreeNode *first_ending_after(const struct range_store *store, uint64_t offset)
{
    if (!store->tree)
        return NULL;
    GTreeNode *after = g_tree_upper_bound(store->tree, &offset);
    GTreeNode *before = after ? g_tree_node_previous(after) : g_tree_node_last(store->tree);
    return before && range_end(range_of(before)) > offset ? before : after;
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
    if (!store->tree)
        store->tree = g_tree_new(compare_offsets);
    g_tree_insert(store->tree, range, NULL);
    store->bytes += range->length;
    store->count++;
}

static void detach(struct range_store *store, const struct range *range)
{
    g_tree_remove(store->tree, range);
    store->bytes -= range->length;
    if (--store->count == 0)
        g_tree_destroy(g_steal_pointer(&store->tree));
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

    GTreeNode *node = first_ending_after(store, reach_start);
    struct range *first = range_of(node);
    if (first && first->offset <= start && end <= range_end(first)) {
        memcpy(first->data + (start - first->offset), data, length);
        return;
    }

    uint64_t merged_start = start, merged_end = end;
    unsigned neighbours = 0;
    for (; node && range_of(node)->offset < reach_end; node = g_tree_node_next(node)) {
        merged_start = MIN(merged_start, range_of(node)->offset);
        merged_end = MAX(merged_end, range_end(range_of(node)));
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
    while (start < end && (range = range_of(first_ending_after(store, start))) &&
           range->offset < end) {
        detach(store, range);
        keep_part(store, range, range->offset, start);
        keep_part(store, range, end, range_end(range));
        g_free(range);
    }
}

void ranges_apply(const struct range_store *store, uint64_t offset, void *buffer, size_t length)
{
    for (GTreeNode *node = first_ending_after(store, offset);
         node && range_of(node)->offset < offset + length; node = g_tree_node_next(node))
        copy_overlap(range_of(node), buffer, offset, offset + length);
}

bool ranges_cover(const struct range_store *store, uint64_t start, uint64_t end)
{
    for (GTreeNode *node = first_ending_after(store, start);
         start < end && node && range_of(node)->offset <= start; node = g_tree_node_next(node))
        start = range_end(range_of(node));
    return start >= end;
}

struct range *ranges_take(struct range_store *store, uint64_t offset)
{
    struct range *range = range_of(first_ending_after(store, offset));
    if (range)
        detach(store, range);
    return range;
}
