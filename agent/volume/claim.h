/*
 * This host's claim on a LUN. A URL can be spelt in many ways, so it has two parts.
 *
 * One file, named by the URL, has the mount's reservation key and is locked while the mount lives.
 * It outlives a crash. Whoever finds a LUN reserved looks for that key in all such files, and so
 * knows whether the holder is a live mount here, a dead one whose place it may take, or another
 * host. Each mount has a new key, so a machine cloned with the files cannot share the LUN with us.
 *
 * The other, named by the LUN's identity, is locked while the mount has no reservation to be known
 * by: as it starts, while it is disconnected, and on a target that has none. It is not held longer,
 * because two tgt hosts that were set up alike give different LUNs the same identity. If a
 * target restarts unnoticed and another spelling gets in first, the earlier mount is fenced.
 */
#pragma once

#include "agent/config/options.h"
#include "common/error.h"

struct claim {
    int fd, identity_fd;
    uint64_t key;
    uint64_t inherited[2]; /* from a volume that did not end cleanly; 0 if none */
};

/* Has a fresh key, and holds nothing yet. */
struct claim claim_new(void);

/* Refuses at once if a live mount has this URL, and waits for one that is on its way out. */
int claim_take(const struct source *source, struct claim *claim, struct error *error);

/* Call it before reading the reservation. `name_hash` is that of the LUN's designators. */
int claim_take_identity(struct claim *claim, const struct source *source, uint64_t name_hash,
                        struct error *error);

/* For when the target shows our reservation, and for when it may have lost it. */
void claim_release_identity(const struct claim *claim);
void claim_retake_identity(const struct claim *claim);

enum holder {
    HOLDER_NONE,
    HOLDER_LIVE_MOUNT, /* on this host */
    HOLDER_DEAD_MOUNT, /* likewise */
    HOLDER_OTHER_HOST,
};

/* Whose reservation key this is. Takes nothing. */
enum holder claim_identify_holder(uint64_t key);

/* As claim_take(), for the mount whose key holds the LUN. Inherits the key of a dead one. */
int claim_meet_holder(struct claim *claim, const struct source *source, uint64_t holder,
                      struct error *error);

bool claim_inherits(const struct claim *claim, uint64_t key);

/* Call it before reserving. It also keeps the key that holds the LUN until then, if inherited. */
int claim_record(const struct claim *claim, const struct source *source, uint64_t holder,
                 struct error *error);

/* Tells a would-be successor that waiting is worth it. Any thread may call it. */
void claim_announce_end(const struct claim *claim);

/* Call it once the target no longer has the key. */
void claim_forget_key(const struct claim *claim);
