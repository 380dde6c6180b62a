/* Asks the page cache how a page stood before the write that is now changing it. */
#pragma once

#include "bpf/kernel.bpf.h"

enum page_state {
    PAGE_CLEAN,     /* the device holds the same bytes */
    PAGE_WRITEBACK, /* clean, but its bio may not have been queued yet */
    PAGE_DIFFERS,   /* dirty, or without a block that holds its old content */
};

#define BUFFER_STRIDE 8 /* steps for each call of a bpf_loop() callback */

#define XARRAY_SHIFT 6
#define XARRAY_MASK ((1 << XARRAY_SHIFT) - 1)
#define XARRAY_MAX_DEPTH 9 /* 2^51 pages in the largest file */
#define XARRAY_INTERNAL 2  /* an entry's low two bits; the rest is a node or a sibling's slot */

static __always_inline bool xarray_is_node(__u64 entry)
{
    return (entry & 3) == XARRAY_INTERNAL && entry > PAGE_SIZE;
}

/* The address of the folio that holds the page, or zero. */
__noinline __u64 find_folio(__u64 mapping, __u64 page_index)
{
    __u64 entry = (__u64)READ((struct address_space *)mapping, i_pages.xa_head);
    if (!xarray_is_node(entry))
        return page_index == 0 && !(entry & 3) ? entry : 0;

    __u32 shift = READ((struct xa_node *)(entry - XARRAY_INTERNAL), shift) & 63;
    if (page_index >> shift > XARRAY_MASK)
        return 0;
    for (int depth = 0; depth < XARRAY_MAX_DEPTH && xarray_is_node(entry); depth++) {
        __u64 slots = entry - XARRAY_INTERNAL + bpf_core_field_offset(struct xa_node, slots);
        entry = read_word(slots + (page_index >> shift & XARRAY_MASK) * sizeof(long));
        if ((entry & 3) == XARRAY_INTERNAL && !xarray_is_node(entry))
            entry = read_word(slots + (entry >> 2) * sizeof(long));
        shift = (shift - XARRAY_SHIFT) & 63;
    }
    return entry & 3 ? 0 : entry;
}

static __always_inline enum page_state undirtied_state(__u64 flags)
{
    return flags & KERNEL_BIT(pageflags, PG_writeback) ? PAGE_WRITEBACK : PAGE_CLEAN;
}

static long skip_buffers(__u32 step, struct buffer_head **buffer)
{
    for (int i = 0; i < BUFFER_STRIDE; i++)
        *buffer = READ(*buffer, b_this_page);
    return LOOP_ON;
}

/* A folio's buffers form a list, of up to 512. */
static __always_inline struct buffer_head *nth_buffer(struct buffer_head *buffer, __u32 n)
{
    bpf_loop(n / BUFFER_STRIDE, skip_buffers, &buffer, 0);
    for (__u32 i = 0; i < n % BUFFER_STRIDE; i++)
        buffer = READ(buffer, b_this_page);
    return buffer;
}

/* For ext4 with one block a page, at write_end: the folio is locked and not yet marked dirty. */
__noinline int buffer_page_state(__u64 mapping, __u64 page_index)
{
    struct folio *folio = (void *)find_folio(mapping, page_index);
    struct buffer_head *buffer = READ(folio, private);
    if (!buffer)
        return PAGE_DIFFERS;
    buffer = nth_buffer(buffer, page_index - READ(folio, index));

    __u64 differs = KERNEL_BIT(bh_state_bits, BH_Dirty) | KERNEL_BIT(bh_state_bits, BH_New) |
                    KERNEL_BIT(bh_state_bits, BH_Delay) | KERNEL_BIT(bh_state_bits, BH_Unwritten);
    if (READ(buffer, b_state) & differs)
        return PAGE_DIFFERS;
    return undirtied_state(folio_flags(folio));
}

/* For iomap with one block a page, before the write. It cannot tell where the block will go. */
__noinline int iomap_page_state(__u64 mapping, __u64 page_index)
{
    struct folio *folio = (void *)find_folio(mapping, page_index);
    if (!folio)
        return PAGE_CLEAN;
    __u64 flags = folio_flags(folio);
    if (!(flags & KERNEL_BIT(pageflags, PG_dirty)))
        return undirtied_state(flags);

    /* From Linux 6.6, a large folio has an up-to-date bit for each block, then a dirty bit. */
    __u64 blocks = (__u64)READ(folio, private);
    if (!bpf_core_type_exists(struct iomap_folio_state) || !blocks)
        return PAGE_DIFFERS;
    __u64 bit = folio_pages(folio, flags) + page_index - READ(folio, index);
    __u64 bitmap = blocks + bpf_core_field_offset(struct iomap_folio_state, state);
    if (read_word(bitmap + bit / 64 * sizeof(long)) >> bit % 64 & 1)
        return PAGE_DIFFERS;
    return undirtied_state(flags);
}
