/*
 * A patch into a block that the target cannot read can never be stored, and would fail every flush.
 * So after a failed write, the blocks of the patches that were in flight are read. Patches into one
 * that keeps failing are given up, and their files are told. Writes wait meanwhile; reads do not.
 */
#pragma once

#include "agent/volume/channel.h"
#include "agent/volume/dispatch.h"
#include "agent/volume/samples.h"

struct bad_blocks {
    struct dispatch *dispatch;
    struct health *health;
    struct queue *queue;
    struct samples *samples;
    struct channel *channel;

    GArray *suspects;   /* the offsets of blocks still to be read; NULL between searches */
    GArray *unreadable; /* likewise, of those that have failed */
    unsigned in_flight;
    bool is_cut_short; /* by the end of the connection; the write is then tried again */
};

/* Call it before the replay that follows a failure. */
void bad_blocks_search(struct bad_blocks *bad_blocks, uint64_t now);

static inline bool bad_blocks_hold_writes(const struct bad_blocks *bad_blocks)
{
    return bad_blocks->suspects;
}
