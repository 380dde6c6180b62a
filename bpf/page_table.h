/*
 * The pieces of a fixed-size, set-associative table of page bitmaps, for both sides of the kernel
 * boundary. Unlike a BPF hash map it costs no helper call and no lock, so testing a page that has
 * no entry takes a few nanoseconds; a full set drops an entry.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define TABLE_WAYS 4
#define BITMAP_WORDS 8
#define BITMAP_BYTES_PER_BIT 8

/* A tag names a page. Its low bits are flags, so these two name none. */
#define TAG_FREE 0ULL
#define TAG_CLAIMED 2ULL
/* The entry has been written back and not changed since: the first choice to be dropped. */
#define TAG_IDLE 1ULL
#define TAG_STEP 4ULL

struct tag_set {
    __u64 tags[TABLE_WAYS];
};

struct page_bitmap {
    __u64 words[BITMAP_WORDS];
};

static inline __attribute__((always_inline)) bool bitmap_is_full(const struct page_bitmap *bitmap)
{
    __u64 all = ~0ULL;
    for (__u32 word = 0; word < BITMAP_WORDS; word++)
        all &= bitmap->words[word];
    return all == ~0ULL;
}

/* Consecutive tags fall in consecutive sets, so that a large write reads the table in order. */
static inline __u32 tag_set_index(__u64 tag, __u32 sets)
{
    return tag / TAG_STEP % sets;
}

/* TABLE_WAYS if the tag is not there. */
static inline __attribute__((always_inline)) __u32 tag_find(const struct tag_set *set, __u64 tag)
{
    for (__u32 way = 0; way < TABLE_WAYS; way++)
        if ((*(const volatile __u64 *)&set->tags[way] & ~TAG_IDLE) == tag)
            return way;
    return TABLE_WAYS;
}
