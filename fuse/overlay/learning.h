/*
 * Learning from each stretch during which a file is open, for the next: a mode cannot change under
 * an open, and pages must be asked for before they are missed. Any thread may call.
 */
#pragma once

#include "agent/config/options.h"
#include "agent/history/history.h"
#include "common/stats.h"
#include "fuse/overlay/nodes.h"

struct learning;

/*
 * Takes up what the last mount of the source has learned, and sets the features learning and
 * prefetch. It never fails: without eBPF it learns nothing. The arguments must outlive it.
 */
struct learning *learning_start(const struct options *options, struct stats *stats, int lower_fd);

/* Before the first request, if the kernel has passthrough. */
void learning_note_passthrough(struct learning *learning);

/* For the next mount, or for the bassd that takes this one over. */
void learning_save(struct learning *learning);

/* Saves it too. Every file must be closed and drained. Accepts NULL. */
void learning_stop(struct learning *learning);

/* Sets the features as a start would. */
void learning_check(const struct options *options, struct stats *stats);

struct history_key learning_key(struct node *node, uint64_t size, enum opening opening);

/* As history_gain_us(). */
int32_t learning_gain_us(struct learning *learning, const struct history_key *key);

/*
 * These need the node's lock. At its first open, and after its last close. Without a key, the open
 * counts as a part of the one before, whose writes are still held.
 */
void learning_note_open(struct learning *learning, struct node *node, const struct history_key *key,
                        const struct statx *status);
void learning_note_close(struct learning *learning, struct node *node);

/* Only a drain shows which held writes have avoided a wait. */
void learning_note_drained(struct node *node);

/* For a read or a write of an open file that the overlay serves. */
void learning_note_request(struct node *node);

/* Starts reading the pages that a first open is likely to need. */
void learning_prefetch(struct learning *learning, struct node *node);

/* Of an open file, so far. */
struct tally {
    uint64_t waits; /* for a read: avoided if it absorbs, and otherwise suffered */
    uint64_t requests;
    int64_t gain_us; /* by absorbing */
};

struct tally learning_tally(const struct learning *learning, struct node *node);
