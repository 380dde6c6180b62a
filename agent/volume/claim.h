/*
 * This host's claim on a LUN: a lock, and the reservation key. The key outlives a crash, so that
 * whoever next gets the lock knows the reservation as a dead process's and may take it.
 */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

struct claim {
    int fd;
    uint64_t key;
    bool inherited; /* from a volume that did not end cleanly */
};

/* Refuses at once if a live mount has the LUN, and waits for one that is on its way out. */
int claim_take(const struct source *source, struct claim *claim, struct error *error);

/* The key of a past or present mount on this host, or 0. Takes nothing. */
uint64_t claim_peek_key(const struct source *source);

/* Tells a would-be successor that waiting is worth it. Any thread may call it. */
void claim_announce_end(const struct claim *claim);

/* Call it once the target no longer has the key. */
void claim_forget_key(const struct claim *claim);
