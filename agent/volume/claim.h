/*
 * This host's claim on a LUN: a lock, and a file with the reservation key. The file outlives a
 * crash, so that whoever next gets the lock knows the reservation as a dead process's and may take
 * it. Each mount has a new key, so a machine cloned with the file cannot share the LUN with us.
 */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

struct claim {
    int fd;
    uint64_t key;
    uint64_t inherited[2]; /* from a volume that did not end cleanly; 0 if none */
};

/* Refuses at once if a live mount has the LUN, and waits for one that is on its way out. */
int claim_take(const struct source *source, struct claim *claim, struct error *error);

/* Takes nothing, but finds the keys of a past or present mount on this host. */
struct claim claim_peek(const struct source *source);

bool claim_inherits(const struct claim *claim, uint64_t key);

/* Call it before reserving. It also keeps the key that holds the LUN until then, if inherited. */
int claim_record(const struct claim *claim, const struct source *source, uint64_t holder,
                 struct error *error);

/* Tells a would-be successor that waiting is worth it. Any thread may call it. */
void claim_announce_end(const struct claim *claim);

/* Call it once the target no longer has the key. */
void claim_forget_key(const struct claim *claim);
