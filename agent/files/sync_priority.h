/*
 * Lets the syncs of single files go before background drains.
 *
 * One sync is several flushes, and each waits for every patch in the volume's queue. Were that
 * refilled between them, the sync would wait for a slow target's backlog several times over.
 * Calls may come from any thread.
 */
#pragma once

struct sync_priority;

struct sync_priority *sync_priority_new(void);
void sync_priority_free(struct sync_priority *priority);

/* Bracket a sync. */
void sync_priority_begin(struct sync_priority *priority);
void sync_priority_end(struct sync_priority *priority);

/* Waits for the syncs that are under way, for a second at most. Call it with no locks. */
void sync_priority_yield(struct sync_priority *priority);
