/* The memory that classes.bpf.c shares with agent/volume/class_watch.c: 256 KiB. */
#pragma once

#include <linux/types.h>

#include "common/block_class.h"

#define ORIGIN_BLOCK_SHIFT 12
#define ORIGIN_SLOTS 65536 /* 256 MiB: more than a loop device has in flight */

/* One word, so that nobody sees half of an update. The tag tells apart those that share a slot. */
union tagged_origin {
    struct {
        struct block_origin origin;
        __u16 tag;
    };
    __u32 word;
};

static inline __u16 origin_tag(__u64 block)
{
    return block / ORIGIN_SLOTS;
}

/* Each lap is turned by the golden ratio: ext4's groups, a power of two apart, are busy alike. */
static inline __u32 origin_slot(__u64 block)
{
    return (block + origin_tag(block) * 40503ULL) % ORIGIN_SLOTS;
}
