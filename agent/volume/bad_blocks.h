/*
 * A patch into a block that the target cannot read can never be stored, and would fail every flush.
 * So after a failed write, the blocks of the patches that were in flight are read. Patches into one
 * that keeps failing, while the rest of the disk does not, are given up, and their files are told.
 * Writes wait meanwhile; reads do not.
 */
#pragma once

#include "agent/volume/channel.h"
#include "agent/volume/dispatch.h"
#include "agent/volume/samples.h"

#define BAD_BLOCKS_REMEMBERED 64

enum search_stage {
    SEARCH_NONE,
    SEARCH_SUSPECTS,
    SEARCH_CONTROL,   /* if another block fails too, the whole disk is in trouble, which may pass */
    SEARCH_CONFIRM,   /* it may have passed just before the control */
    SEARCH_CUT_SHORT, /* by the end of the connection; the write is then tried again */
};

struct bad_blocks {
    struct dispatch *dispatch;
    struct health *health;
    struct queue *queue;
    struct samples *samples;
    struct channel *channel;
    uint64_t patience_us; /* for how long a block must fail */

    enum search_stage stage;
    GArray *suspects, *unreadable; /* offsets of blocks: to be read, and found so */
    unsigned in_flight;
    uint64_t patient_until_us;

    /* A ring of those that cost patches before, for which nobody need wait again. */
    uint64_t found[BAD_BLOCKS_REMEMBERED];
    uint64_t found_count;
};

/* Call it before the replay that follows a failure. */
void bad_blocks_search(struct bad_blocks *bad_blocks, uint64_t now);

static inline bool bad_blocks_hold_writes(const struct bad_blocks *bad_blocks)
{
    return bad_blocks->stage != SEARCH_NONE;
}
