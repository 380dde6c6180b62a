/* What only the kernel's side does to the tables of page_table.h. */
#pragma once

#include "bpf/kernel.bpf.h"
#include "bpf/page_table.h"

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

/* Takes a way for the caller to fill and then tag; TABLE_WAYS if another CPU got there first. */
static __always_inline __u32 tag_claim(struct tag_set *set)
{
    __u32 way = tag_find(set, TAG_FREE);
    for (__u32 idle = 0; idle < TABLE_WAYS && way == TABLE_WAYS; idle++)
        if (set->tags[idle] & TAG_IDLE)
            way = idle;
    if (way == TABLE_WAYS)
        way = bpf_get_prandom_u32();
    barrier_var(way);
    way %= TABLE_WAYS;

    __u64 old = set->tags[way];
    if (old == TAG_CLAIMED || __sync_val_compare_and_swap(&set->tags[way], old, TAG_CLAIMED) != old)
        return TABLE_WAYS;
    return way;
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

/* Marks the bytes from `start` up to `end`, which lie in one page. */
__noinline int bitmap_mark(struct page_bitmap *bitmap, __u32 start, __u32 end)
{
    __u32 first = start / BITMAP_BYTES_PER_BIT;
    __u32 last = (end - 1) / BITMAP_BYTES_PER_BIT;
    if (!bitmap)
        return 0;
    for (__u32 word = 0; word < BITMAP_WORDS; word++) {
        if (word < first / 64 || word > last / 64)
            continue;
        __u64 bits = ~0ULL;
        if (word == first / 64)
            bits <<= first % 64;
        if (word == last / 64)
            bits &= ~0ULL >> (63 - last % 64);
        if (~bitmap->words[word] & bits)
            __sync_fetch_and_or(&bitmap->words[word], bits);
    }
    return 0;
}
