/* What only the kernel's side does to the tables of page_table.h. */
#pragma once

#include "bpf/kernel.bpf.h"
#include "bpf/page_table.h"

#define BYTES_PER_WORD (64 * BITMAP_BYTES_PER_BIT)

/* Spreads the bits of a number over the whole word. */
static __always_inline __u64 scramble(__u64 value)
{
    value *= 0x9e3779b97f4a7c15ULL;
    value ^= value >> 29;
    value *= 0xbf58476d1ce4e5b9ULL;
    return value ^ value >> 32;
}

/* The tag of a file's first page; each later page adds TAG_STEP. Never TAG_FREE. */
static __always_inline __u64 first_page_tag(__u64 file_identity)
{
    return (scramble(file_identity) >> 4 | 1ULL << 60) * TAG_STEP;
}

/* The way to use for a new entry: a free one, else an idle one, else any. */
static __always_inline __u32 tag_victim(const struct tag_set *set)
{
    __u32 way = tag_find(set, TAG_FREE);
    for (__u32 idle = 0; idle < TABLE_WAYS && way == TABLE_WAYS; idle++)
        if (set->tags[idle] & TAG_IDLE)
            way = idle;
    if (way == TABLE_WAYS)
        way = bpf_get_prandom_u32();
    barrier_var(way); /* or clang drops the bound that the verifier needs */
    return way % TABLE_WAYS;
}

/* Reserves a way for the caller to fill and publish; false if another CPU got there first. */
static __always_inline bool tag_claim(struct tag_set *set, __u32 way)
{
    __u64 old = set->tags[way];
    return old != TAG_CLAIMED &&
           __sync_val_compare_and_swap(&set->tags[way], old, TAG_CLAIMED) == old;
}

/* The exchange is a barrier: whoever sees the tag sees the entry filled. */
static __always_inline void tag_publish(struct tag_set *set, __u32 way, __u64 tag)
{
    __sync_lock_test_and_set(&set->tags[way], tag);
}

static __always_inline void tag_remove(struct tag_set *set, __u64 tag)
{
    for (__u32 way = 0; way < TABLE_WAYS; way++)
        if ((set->tags[way] & ~TAG_IDLE) == tag)
            set->tags[way] = TAG_FREE;
}

/* Of the bits from `first` up to `end` in a bitmap, those that lie in one word. */
static __always_inline __u64 bits_in_word(__u32 word, __u32 first, __u32 end)
{
    if (end <= first || end <= word * 64 || first >= (word + 1) * 64)
        return 0;
    __u64 bits = ~0ULL;
    if (first > word * 64)
        bits <<= first % 64;
    if (end < (word + 1) * 64)
        bits &= (1ULL << end % 64) - 1;
    return bits;
}

/* Marks the bytes from `start` up to `end`, which lie in one page. */
__noinline int bitmap_mark(struct page_bitmap *bitmap, __u32 start, __u32 end)
{
    if (!bitmap)
        return 0;
    for (__u32 word = 0; word < BITMAP_WORDS; word++) {
        if (word * BYTES_PER_WORD >= end || (word + 1) * BYTES_PER_WORD <= start)
            continue;
        __u64 bits = bits_in_word(word, start / BITMAP_BYTES_PER_BIT,
                                  (end + BITMAP_BYTES_PER_BIT - 1) / BITMAP_BYTES_PER_BIT);
        if (~bitmap->words[word] & bits)
            __sync_fetch_and_or(&bitmap->words[word], bits);
    }
    return 0;
}

static __always_inline void bitmap_fill(struct page_bitmap *bitmap)
{
    for (__u32 word = 0; word < BITMAP_WORDS; word++)
        ((volatile __u64 *)bitmap->words)[word] = ~0ULL; /* not a memset, which goes by the byte */
}

/* A write, cut at page boundaries. One that stays inside a page is only a head or only a tail. */
struct write_parts {
    __u32 head_length;
    __u32 whole_pages;
    __u32 tail_length;
};

static __always_inline struct write_parts split_write(__u64 file_offset, __u64 length)
{
    __u64 head = min_u64(-file_offset % PAGE_SIZE, length);
    return (struct write_parts){head, (length - head) >> PAGE_SHIFT, (length - head) % PAGE_SIZE};
}
