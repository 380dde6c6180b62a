/*
 * Discards, one at a time, beside other commands. One is sent when all earlier writes are durable,
 * so that no replay can bring them back, and is answered when it is durable itself, so that reads
 * need not be shown it. Later writes to its range wait until then.
 */
#pragma once

#include "agent/volume/block_cache.h"
#include "agent/volume/dispatch.h"
#include "agent/volume/request.h"
#include "agent/volume/samples.h"

/* Of the first in the list. */
enum discard_stage {
    DISCARD_WAITING,
    DISCARD_SENT,
    DISCARD_STORED,
    DISCARD_FLUSHING,
};

struct discards {
    struct dispatch *dispatch;
    struct queue *queue;
    struct block_cache *cache;
    struct samples *samples;

    GQueue waiting;
    enum discard_stage stage;
    struct job job;
};

void discards_submit(struct discards *discards, struct request *request);
void discards_send(struct discards *discards, uint64_t now);

bool discards_let_pass(const struct discards *discards, const struct piece *piece);

/* The last piece that a flush must cover for them to go on; UINT64_MAX if they need none. */
uint64_t discards_flush_needed(const struct discards *discards);
void discards_note_flush_sent(struct discards *discards);
void discards_note_flush_ended(struct discards *discards, bool succeeded);

void discards_replay(struct discards *discards);

/* As requests_fail(). */
uint64_t discards_fail(struct discards *discards, uint64_t limit_us);
