/*
 * Discards. The loop device serves nothing else while it waits for one, so they are answered at
 * once, as writes are, and take their place among the pieces: one is sent when all earlier pieces
 * are stored, later pieces in its range wait for it, and it is replayed until a flush has covered
 * it. The loop device also discards to write zeros, so one that was answered must leave zeros.
 */
#pragma once

#include "agent/volume/cache.h"
#include "agent/volume/dispatch.h"
#include "agent/volume/request.h"
#include "agent/volume/samples.h"

struct discards {
    struct dispatch *dispatch;
    struct queue *queue;
    struct cache *cache;
    struct samples *samples;
    _Atomic uint64_t *queued_sequence; /* published before a discard is answered */

    GQueue unflushed; /* in order of arrival */
    unsigned in_flight;
    bool have_worked;
    bool are_declined; /* since the target has failed one for good */
};

void discards_submit(struct discards *discards, struct request *request);
void discards_send(struct discards *discards, uint64_t now, uint64_t *deadline_us);

bool discards_let_pass(const struct discards *discards, const struct piece *piece);

/* Lays the queue's pieces and the discards over `content`, which is what the target has there. */
void show_unflushed(const struct discards *discards, uint64_t offset, uint8_t *content,
                    uint64_t length);

/* The sequence of the oldest that meets the condition; UINT64_MAX if there is none. */
uint64_t discards_first_in_range(const struct discards *discards, uint64_t offset, uint64_t length);
uint64_t discards_first(const struct discards *discards);
uint64_t discards_first_unstored(const struct discards *discards);

/* Call it after the pieces that the flush has covered have left the queue. */
void discards_note_durable(struct discards *discards, uint64_t sequence);

void discards_replay(struct discards *discards);

/* Fails those that wait for their answer since `limit_us`. Returns when the next arrived. */
uint64_t discards_fail(struct discards *discards, uint64_t limit_us);

void discards_clear(struct discards *discards);
