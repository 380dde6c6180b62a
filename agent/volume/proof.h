/*
 * Proving that a mailbox leads to our LUN's storage, and not to a clone of it: a fresh write goes
 * to the data LUN, and bass-target must see it appear. Other writes wait meanwhile; reads do not.
 */
#pragma once

#include "agent/volume/mailbox.h"
#include "agent/volume/sector_lane.h"

/* Each is one command. */
enum proof_step {
    PROOF_NONE,
    PROOF_READ,
    PROOF_SEE_OLD, /* this also fills any cache that would then hide the new */
    PROOF_WRITE,
    PROOF_SEE_NEW,
    PROOF_EXPLAIN, /* it has not seen one of them: is bass-target there to have looked? */
    PROOF_READ_EPOCH,
    PROOF_OPEN,
    PROOF_POLL, /* after the opening: an heir takes the LUN first, so one of us sees the other */
};

struct proof {
    struct dispatch *dispatch;
    struct volume_mailbox *mailbox;
    struct queue *queue;
    struct cache *cache;
    const struct reads *reads;
    const struct discards *discards;
    const struct sector_lane *sector_lane;

    enum proof_step step;
    struct job job;
    const struct piece *piece;
    uint64_t offset; /* of the sectors under it */
    uint32_t length;
    unsigned opens, tries;
    uint64_t tries_since_sequence;
    struct wire_status status;
    uint8_t sectors[VOLUME_BLOCK], message[VOLUME_BLOCK];
};

/* Starts one if it can. Returns true while other writes must wait. */
bool proof_holds_writes(struct proof *proof, uint64_t now);

static inline bool proof_is_running(const struct proof *proof)
{
    return proof->step != PROOF_NONE;
}

/* After a reconnect, earlier tries count no more. */
void proof_reset(struct proof *proof);
