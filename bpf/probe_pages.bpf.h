/* Follows written pages: how much of each is dirty at writeback, and how long its data lives. */
#pragma once

#include "bpf/page_table.bpf.h"
#include "bpf/probe_totals.bpf.h"

#define NS_PER_MS 1000000
#define FILE_END_SLOTS 16384
/* Of a longer run of whole pages only one in so many is followed, and stands for the others. */
#define SAMPLING 16

struct traced_pages traced;
/* No page beyond this was written, in the files that share a slot. It shortens a deletion. */
__u64 file_end_pages[FILE_END_SLOTS];

/* A part of one page. */
struct piece {
    __u64 tag;
    __u64 now_ns;
    __u32 start, end;
    __u32 weight; /* for a page that is not followed yet */
    __u32 was_fetched;
};

static __always_inline __u64 page_tag(__u64 inode_number, __u64 file_offset)
{
    return first_page_tag(inode_number) + (file_offset >> PAGE_SHIFT) * TAG_STEP;
}

static __always_inline __u64 *file_end_page(__u64 inode_number)
{
    return &file_end_pages[inode_number % FILE_END_SLOTS];
}

/* How many of the bytes from `start` up to `end` are marked, in whole bits. */
__noinline __u32 bitmap_bytes(const struct page_bitmap *bitmap, __u32 start, __u32 end)
{
    __u32 first = (start + BITMAP_BYTES_PER_BIT - 1) / BITMAP_BYTES_PER_BIT;
    __u32 bytes = 0;
    for (__u32 word = 0; bitmap && word < BITMAP_WORDS; word++) {
        if (word * PROBE_SECTOR_SIZE >= end || (word + 1) * PROBE_SECTOR_SIZE <= start)
            continue;
        __u64 bits = bitmap->words[word] & bits_in_word(word, first, end / BITMAP_BYTES_PER_BIT);
        bytes = opaque(bytes + marked_bytes(bits));
    }
    return bytes;
}

__noinline int count_death(__u64 bytes, __s64 age_ns, bool deleted)
{
    struct probe_totals *totals = cpu_totals();
    __u32 bucket =
        bucket_of(age_ns > 0 ? age_ns : 0, SHORTEST_LIFETIME_MS * NS_PER_MS, 10, LIFETIME_BUCKETS);
    if (totals)
        count(deleted ? &totals->deleted_bytes[bucket] : &totals->overwritten_bytes[bucket], bytes);
    return 0;
}

/* Nobody else sees the entry yet, and plain stores let its cache misses overlap. */
__noinline int start_page(struct traced_page *page, const struct piece *piece)
{
    if (!page || !piece)
        return 0;
    __u32 first = piece->start / BITMAP_BYTES_PER_BIT;
    __u32 end = (piece->end + BITMAP_BYTES_PER_BIT - 1) / BITMAP_BYTES_PER_BIT;
    for (__u32 word = 0; word < BITMAP_WORDS; word++)
        page->dirty.words[word] = page->alive.words[word] = bits_in_word(word, first, end);
    page->written_ns = piece->now_ns;
    page->weight = piece->weight;
    page->was_fetched = piece->was_fetched;
    return 0;
}

__noinline int write_piece(const struct piece *piece)
{
    struct probe_totals *totals = cpu_totals();
    if (!piece || !totals)
        return 0;
    __u32 index = tag_set_index(piece->tag, PROBE_PAGE_SETS);
    struct tag_set *set = &traced.sets[index];
    __u32 way = tag_find(set, piece->tag);
    bool is_whole = piece->end - piece->start == PAGE_SIZE;
    /* A page without an entry counts as whole, so the entry of a whole one may go first. */
    __u64 tag = piece->tag | (is_whole ? TAG_IDLE : 0);
    struct traced_page *page;
    if (way < TABLE_WAYS) {
        page = &traced.pages[index][way];
        __u64 overwritten = is_whole && bitmap_is_full(&page->alive)
                                ? PAGE_SIZE
                                : bitmap_bytes(&page->alive, piece->start, piece->end);
        if (overwritten)
            count_death(overwritten * page->weight, piece->now_ns - page->written_ns, false);
    } else {
        way = tag_victim(set);
        bool loses_dirty_bytes = set->tags[way] != TAG_FREE && !(set->tags[way] & TAG_IDLE);
        bool claimed = tag_claim(set, way);
        count(&totals->dropped_pages, loses_dirty_bytes || !claimed);
        if (!claimed)
            return 0;
        page = &traced.pages[index][way];
        start_page(page, piece);
        tag_publish(set, way, tag);
        return 0;
    }

    if (is_whole) {
        bitmap_fill(&page->dirty);
        bitmap_fill(&page->alive);
    } else {
        bitmap_mark(&page->dirty, piece->start, piece->end);
        bitmap_mark(&page->alive, piece->start, piece->end);
    }
    page->written_ns = piece->now_ns;
    page->was_fetched |= piece->was_fetched;
    if (set->tags[way] != tag)
        tag_publish(set, way, tag);
    return 0;
}

static long write_whole_page(__u32 step, const struct piece *first)
{
    __u64 tag = first->tag + step * TAG_STEP;
    bool is_sample = tag / TAG_STEP % SAMPLING == 0;
    if (first->weight == 1 || is_sample ||
        tag_find(&traced.sets[tag_set_index(tag, PROBE_PAGE_SETS)], tag) < TABLE_WAYS)
        write_piece(&(struct piece){tag, first->now_ns, 0, PAGE_SIZE, first->weight, false});
    return LOOP_ON;
}

/* `earlier` is how much the same write has written before this chunk. */
__noinline int write_pages(__u64 inode_number, __u64 file_offset, __u64 length, __u64 earlier,
                           bool fetched)
{
    struct write_parts parts = split_write(file_offset, length);
    __u64 end = file_offset + length;
    __u64 now_ns = bpf_ktime_get_ns();
    if (*file_end_page(inode_number) < end >> PAGE_SHIFT)
        *file_end_page(inode_number) = end >> PAGE_SHIFT;

    __u32 start = file_offset % PAGE_SIZE;
    if (parts.head_length)
        write_piece(&(struct piece){page_tag(inode_number, file_offset), now_ns, start,
                                    start + parts.head_length, 1, fetched});
    if (parts.whole_pages) {
        bool is_long = parts.whole_pages >= SAMPLING || earlier >= SAMPLING * PAGE_SIZE;
        struct piece first = {
            .tag = page_tag(inode_number, file_offset + parts.head_length),
            .now_ns = now_ns,
            .weight = opaque(is_long ? SAMPLING : 1),
        };
        bpf_loop(parts.whole_pages, write_whole_page, &first, 0);
    }
    if (parts.tail_length)
        write_piece(
            &(struct piece){page_tag(inode_number, end), now_ns, 0, parts.tail_length, 1, fetched});
    return 0;
}

struct deletion {
    __u64 first_tag, last_tag;
    __u64 now_ns;
};

static long delete_from_set(__u32 step, const struct deletion *deletion)
{
    __u32 index = tag_set_index(deletion->first_tag + step * TAG_STEP, PROBE_PAGE_SETS);
    for (__u32 way = 0; way < TABLE_WAYS; way++) {
        __u64 tag = traced.sets[index].tags[way] & ~TAG_IDLE;
        if (tag < deletion->first_tag || tag > deletion->last_tag)
            continue;
        struct traced_page *page = &traced.pages[index][way];
        count_death((__u64)bitmap_bytes(&page->alive, 0, PAGE_SIZE) * page->weight,
                    deletion->now_ns - page->written_ns, true);
        traced.sets[index].tags[way] = TAG_FREE;
    }
    return LOOP_ON;
}

/* The pages wholly beyond `new_size` are gone. */
__noinline int delete_pages(__u64 inode_number, __u64 new_size)
{
    struct deletion deletion = {
        .first_tag = page_tag(inode_number, new_size + PAGE_SIZE - 1),
        .last_tag = page_tag(inode_number, *file_end_page(inode_number) << PAGE_SHIFT),
        .now_ns = bpf_ktime_get_ns(),
    };
    if (deletion.first_tag > deletion.last_tag)
        return 0;
    __u64 pages = (deletion.last_tag - deletion.first_tag) / TAG_STEP + 1;
    bpf_loop(min_u64(pages, PROBE_PAGE_SETS), delete_from_set, &deletion, 0);
    return 0;
}

/* Takes the dirty bits of the sectors in the piece. */
__noinline int take_dirty(struct traced_page *page, const struct piece *piece,
                          struct partial_pages *taken)
{
    for (__u32 word = 0; page && piece && taken && word < BITMAP_WORDS; word++) {
        if (word * PROBE_SECTOR_SIZE < piece->start || word * PROBE_SECTOR_SIZE >= piece->end ||
            !page->dirty.words[word])
            continue;
        count_sector(taken, __sync_lock_test_and_set(&page->dirty.words[word], 0));
    }
    return 0;
}

/* With blocks smaller than a page, a piece may be less than the whole of it. */
__noinline int write_back_piece(const struct piece *piece)
{
    struct probe_totals *totals = cpu_totals();
    if (!piece || !totals)
        return 0;
    __u32 index = tag_set_index(piece->tag, PROBE_PAGE_SETS);
    __u32 way = tag_find(&traced.sets[index], piece->tag);
    struct partial_pages taken = {};
    struct partial_pages *sum = &totals->partial.other;
    if (way < TABLE_WAYS) {
        struct traced_page *page = &traced.pages[index][way];
        take_dirty(page, piece, &taken);
        if (page->was_fetched)
            sum = &totals->partial.fetched;
        page->was_fetched = false;
        __sync_val_compare_and_swap(&traced.sets[index].tags[way], piece->tag,
                                    piece->tag | TAG_IDLE);
    }

    __u32 length = piece->end - piece->start;
    if (!taken.dirty_bytes || taken.dirty_bytes >= length) {
        count(&totals->dirty_shares[DIRTY_BUCKETS - 1], 1);
        return 0;
    }
    __u64 eighths = (taken.dirty_bytes * 8 - 1) / length;
    count(&totals->dirty_shares[eighths % 8], 1);
    count(&sum->pages, 1);
    count(&sum->bytes, length);
    count(&sum->dirty_bytes, taken.dirty_bytes);
    count(&sum->dirty_sectors, taken.dirty_sectors);
    count(&sum->partial_sectors, taken.partial_sectors);
    return 0;
}

struct file_range {
    __u64 inode_number;
    __u64 start, end;
};

static long write_back_page(__u32 step, const struct file_range *range)
{
    __u64 page_start = ((range->start >> PAGE_SHIFT) + step) << PAGE_SHIFT;
    if (page_start >= range->end)
        return LOOP_DONE;
    write_back_piece(&(struct piece){
        .tag = page_tag(range->inode_number, page_start),
        .start = step ? 0 : range->start % PAGE_SIZE,
        .end = min_u64(range->end - page_start, PAGE_SIZE),
    });
    return LOOP_ON;
}

__noinline int write_back_pages(__u64 inode_number, __u64 file_offset, __u32 length)
{
    struct file_range range = {inode_number, file_offset, file_offset + length};
    bpf_loop(length / PAGE_SIZE + 2, write_back_page, &range, 0);
    return 0;
}
