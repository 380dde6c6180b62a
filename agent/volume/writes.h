/* Taking writes and patches into the queue. They are answered at once while there is room. */
#pragma once

#include "agent/config/options.h"
#include "agent/volume/copies.h"
#include "agent/volume/request.h"
#include "agent/volume/samples.h"
#include "agent/volume/streak.h"
#include "common/stats.h"

/* Takes the hint for the whole block that is being written at `offset`, if there is one. */
struct hint_source {
    bool (*take)(void *context, uint64_t offset, struct hint *hint);
    void *context;
};

struct writes {
    struct queue *queue;
    struct cache *cache;
    struct samples *samples;
    const struct options *options;
    struct stats *stats;
    struct hint_source hints;
    _Atomic uint64_t *queued_sequence; /* published before a write is answered */

    /* Their data is queued already; only the answer waits. Patches also wait for the pacer. */
    GQueue waiting, waiting_patches;
    uint64_t waiting_memory;
    uint64_t patch_backlog;
    uint64_t failed_at_sequence; /* 1 + what was durable when waiters were last failed */
    struct streak streak;
    struct copy_search search;
};

void writes_submit(struct writes *writes, struct request *request, uint64_t lun_size);

/* Answers those for which there is room now. */
void writes_wake(struct writes *writes, uint64_t patch_backlog);

bool writes_wait_for_memory(const struct writes *writes);
bool writes_wait_for_pacer(const struct writes *writes);

/* False while so many wait that further requests should stay in the kernel. */
bool writes_have_room_to_wait(const struct writes *writes);

/* Whether the queue is full of what could not be stored, so that more would only pile up. */
bool writes_would_pile_up(const struct writes *writes, bool target_is_failing);

uint64_t writes_oldest_us(const struct writes *writes);

/* The data stays queued: reads still see it, and it is stored if the target recovers. */
void writes_fail(struct writes *writes);
