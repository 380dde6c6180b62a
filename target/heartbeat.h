/*
 * Tells the service manager's watchdog that bass-target is alive, for as long as it gets on with
 * its work. One that is stopped or stuck falls silent, and the manager kills it.
 *
 * All but heartbeat_start() and heartbeat_free() may be called from any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

struct heartbeat;

/* Does nothing unless the manager has asked for it. Block signals first: it starts a thread. */
int heartbeat_start(struct heartbeat **heartbeat, struct error *error);
void heartbeat_free(struct heartbeat *heartbeat);

/* Some work has been done, or there is none to do. Cheap enough to call for each read or write. */
void heartbeat_note_progress(struct heartbeat *heartbeat);

/* How often an idle caller must note progress; UINT64_MAX for never. */
uint64_t heartbeat_idle_interval_us(const struct heartbeat *heartbeat);

/* A sync shows no progress until it ends, so it is given much longer. */
void heartbeat_set_syncing(struct heartbeat *heartbeat, bool syncing);
