/*
 * Every write that no flush has covered, whole and in order of arrival. Writes are cut into
 * pieces at 4 KiB blocks. Pieces that overlap reach the target in order, and so do those on either
 * side of a barrier; the others in any.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "agent/volume/hints.h"
#include "common/block_class.h"

#define VOLUME_BLOCK 4096

enum piece_state {
    PIECE_PENDING,
    PIECE_SENT,
    PIECE_STORED, /* the target has it, maybe only in its cache */
};

/* The two ways to the target. */
enum lane {
    LANE_SECTORS,
    LANE_BATCH,
    LANE_COUNT,
};

struct piece {
    uint64_t offset;
    uint64_t sequence;
    uint64_t owner;              /* of a patch */
    struct piece *next;          /* in the queue */
    struct piece *next_in_lane;  /* while pending */
    struct piece *older, *newer; /* in the same block */
    uint16_t length;
    uint8_t state, lane;
    struct block_origin origin;
    bool bulk : 1;       /* no delta would pay: it takes the sector lane even with a mailbox */
    bool hinted : 1;     /* a struct hint follows the data */
    bool send_whole : 1; /* it has failed once */
    bool ever_sent : 1;
    bool is_patch : 1;   /* of part of a block, so that the target must read the rest */
    bool is_dropped : 1; /* for queue_remove_dropped() */
    bool wanted : 1;     /* it waits for a read, so new reads wait for it */
    bool has_block : 1;  /* it went with bytes around it, so it takes turns with all its block */
    bool settled : 1;    /* it and all older pieces of its block are stored */
    _Alignas(8) uint8_t data[];
};

struct piece_list {
    struct piece *head, **tail;
    uint64_t bytes;
};

struct queue {
    struct piece *oldest, *newest;
    struct piece *first_unstored;
    struct piece_list lanes[LANE_COUNT];
    GHashTable *newest_in_block;
    GHashTable *copy_sources; /* the numbers of the blocks that the batch in flight copies from */
    uint32_t sector_size;
    bool has_mailbox;
    uint64_t last_sequence, durable_sequence;
    uint64_t sealed_sequence;
    uint64_t barrier_sequence; /* the last before the latest barrier */
    uint64_t least_flushable;  /* the last piece that stands in for one that a replay left out */
    uint64_t memory, stored_memory;
    uint64_t unstored_patches, sent_patches; /* now */
    uint64_t stored_patches;                 /* ever */
};

/* The part of a write that lies in one block. */
struct block_write {
    uint64_t offset;
    uint32_t length;
    const uint8_t *data;
    const struct hint *hint; /* of a whole block, or NULL */
    bool bulk, is_patch;
    uint64_t owner;
    struct block_origin origin;
};

void queue_init(struct queue *queue, uint32_t sector_size);
void queue_clear(struct queue *queue);

void queue_add(struct queue *queue, const struct block_write *write);

/* Takes the next sequence, for a discard. No later write is merged into a piece from before it. */
uint64_t queue_seal(struct queue *queue);

/* Nothing that comes later may be written until all that is queued now is durable. */
void queue_add_barrier(struct queue *queue);

/* A barrier is gone once a flush has covered all before it. */
static inline bool queue_has_barrier(const struct queue *queue)
{
    return queue->barrier_sequence > queue->durable_sequence;
}

static inline bool queue_is_behind_barrier(const struct queue *queue, uint64_t sequence)
{
    return queue_has_barrier(queue) && sequence > queue->barrier_sequence;
}

/* Whether a flush has covered every sequence that was taken. */
static inline bool queue_is_flushed(const struct queue *queue)
{
    return queue->durable_sequence == queue->last_sequence;
}

static inline bool queue_is_stored_up_to(const struct queue *queue, uint64_t sequence)
{
    return !queue->first_unstored || queue->first_unstored->sequence > sequence;
}

uint64_t queue_bytes(const struct queue *queue);

const struct hint *piece_hint(const struct piece *piece);

/* The newest piece in the block at `offset`, or NULL. */
struct piece *queue_find(const struct queue *queue, uint64_t offset);

/* Whether queue_show() would set every byte. */
bool queue_covers(const struct queue *queue, uint64_t offset, uint64_t length);

/* Lays the pieces after sequence `since` over `content`, which is what the target has in that
 * range. */
void queue_show(const struct queue *queue, uint64_t since, uint64_t offset, uint8_t *content,
                uint64_t length);

/* Whether a read must wait, because a write to one of its blocks is in flight or due. */
bool queue_blocks_read(const struct queue *queue, uint64_t offset, uint64_t length);

enum turn {
    TURN_WAIT,
    TURN_GO,
    TURN_GO_BEHIND, /* the batch being built already changes its block */
};

/* Whether the older writes allow a pending piece to be sent. Not while a batch is in flight. */
enum turn queue_turn(const struct queue *queue, const struct piece *piece);

/* Marks the piece that `place` in its lane points to as sent, and takes it out of the lane. */
struct piece *queue_take(struct queue *queue, struct piece **place);

void queue_mark_stored(struct queue *queue, struct piece *piece);

/* The last sequence up to `limit` that a flush would cover now, in the batch being built if any. */
uint64_t queue_flushable(const struct queue *queue, uint64_t limit);

/* Removes the oldest piece if a flush up to `sequence` covers it. The caller frees it. */
struct piece *queue_pop_durable(struct queue *queue, uint64_t sequence);

/* These are for when nothing is in flight. */
void queue_set_mailbox(struct queue *queue, bool has_mailbox);
void queue_resend(struct queue *queue);         /* what was sent and not stored, whole */
void queue_replay(struct queue *queue);         /* everything, whole */
void queue_remove_dropped(struct queue *queue); /* only right after a replay */
