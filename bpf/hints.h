/* The memory that hints.bpf.c shares with agent/volume/hints.c: 5.2 MiB. */
#pragma once

#include "bpf/page_table.h"

#define DIRTY_SETS 16384 /* with 4 ways, 256 MiB of partly written pages */
#define QUEUED_SETS 2048 /* far more pages than a loop device has in flight */

/* By page of a file: the bytes written since the page's last bio. */
struct dirty_pages {
    struct tag_set sets[DIRTY_SETS];
    struct page_bitmap bitmaps[DIRTY_SETS][TABLE_WAYS];
};

struct queued_hint {
    struct page_bitmap bitmap;
    __u64 dirty_tag; /* where the page's later writes are */
};

/* By sector: the hints of bios that are on their way to the volume. */
struct queued_hints {
    struct tag_set sets[QUEUED_SETS];
    struct queued_hint hints[QUEUED_SETS][TABLE_WAYS];
};

/* The sector within the page goes on top, so that consecutive pages are TAG_STEP apart. */
static inline __u64 sector_tag(__u64 sector)
{
    return (sector / 8 + 1) * TAG_STEP | sector % 8 << 60;
}
