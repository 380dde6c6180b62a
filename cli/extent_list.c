#include "cli/extent_list.h"

/* A long extent is kept in parts, which bassd fetches side by side. */
#define KEEP_PART_BYTES (REQUEST_KEEP_BYTES_MOST / REQUEST_EXTENTS_MOST)

GArray *extent_list_new(void)
{
    return g_array_new(false, false, sizeof(struct device_extent));
}

void extent_list_add(GArray *list, uint64_t offset, uint64_t length)
{
    struct device_extent extent = {offset, length};
    if (length > 0)
        g_array_append_val(list, extent);
}

static int by_offset(const void *a, const void *b)
{
    const struct device_extent *first = a, *second = b;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

uint64_t extent_list_merge(GArray *list)
{
    g_array_sort(list, by_offset);
    unsigned count = 0;
    uint64_t bytes = 0, end = 0;
    for (unsigned i = 0; i < list->len; i++) {
        struct device_extent next = g_array_index(list, struct device_extent, i);
        if (count == 0 || next.offset > end) {
            g_array_index(list, struct device_extent, count++) =
                (struct device_extent){next.offset, 0};
            end = next.offset;
        }
        uint64_t added = MAX(end, next.offset + next.length) - end;
        g_array_index(list, struct device_extent, count - 1).length += added;
        end += added;
        bytes += added;
    }
    g_array_set_size(list, count);
    return bytes;
}

bool extent_list_next(const GArray *list, enum request request, struct extent_cursor *cursor,
                      struct request_extents *slice)
{
    slice->count = 0;
    while (cursor->index < list->len && slice->count < REQUEST_EXTENTS_MOST) {
        const struct device_extent *extent =
            &g_array_index(list, struct device_extent, cursor->index);
        struct device_extent part = {extent->offset + cursor->done_bytes,
                                     extent->length - cursor->done_bytes};
        if (request == REQUEST_KEEP)
            part.length = MIN(part.length, KEEP_PART_BYTES - part.offset % KEEP_PART_BYTES);
        slice->items[slice->count++] = part;
        cursor->done_bytes += part.length;
        if (cursor->done_bytes == extent->length)
            *cursor = (struct extent_cursor){cursor->index + 1, 0};
    }
    return slice->count > 0;
}
