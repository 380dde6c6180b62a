/* The batch lane: pieces as deltas, through the mailbox, one batch at a time. */
#pragma once

#include "agent/config/options.h"
#include "agent/volume/delta.h"
#include "agent/volume/flushes.h"
#include "agent/volume/mailbox.h"
#include "agent/volume/polls.h"
#include "agent/volume/reads.h"
#include "common/packing.h"

enum batch_stage {
    BATCH_NONE,
    BATCH_SENT,
    BATCH_FAILED,      /* the status page is being asked why */
    BATCH_REFUSED,     /* it goes again once the sector lane is idle */
    BATCH_AWAITS_POLL, /* its flush counts only once we know that the mailbox answered it */
};

struct batch_lane {
    struct dispatch *dispatch;
    struct queue *queue;
    struct cache *cache;
    struct volume_mailbox *mailbox;
    struct flushes *flushes;
    struct polls *polls;
    const struct reads *reads;
    const struct discards *discards;
    const struct options *options;
    struct stats *stats;

    struct packer *packer;
    struct copy_search copy_search;
    uint64_t due_us;
    unsigned refused_pieces;           /* still to be sent again, before anything else */
    unsigned hint_pause, hint_backoff; /* in batches */

    /* The batch at hand. */
    enum batch_stage stage;
    struct job job;
    GPtrArray *pieces;
    bool has_hints, has_guesses, has_barrier, has_flush;
    struct wire_status status;
    uint8_t *message;
};

/* Call it once the pointers above are set. */
void batch_lane_init(struct batch_lane *lane);
void batch_lane_clear(struct batch_lane *lane);

/* `is_urgent`: somebody waits for the pieces, though not for a flush. */
void batch_lane_send(struct batch_lane *lane, bool is_urgent, bool sectors_are_idle, uint64_t now,
                     uint64_t *deadline_us);

/* Call it after any command has ended. */
void batch_lane_conclude(struct batch_lane *lane, uint64_t now);

/* A batch that has failed goes again before any later write. */
bool batch_lane_holds_writes(const struct batch_lane *lane);

static inline bool batch_lane_is_idle(const struct batch_lane *lane)
{
    return lane->stage == BATCH_NONE;
}

void batch_lane_replay(struct batch_lane *lane);
