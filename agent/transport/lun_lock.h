/*
 * The lock that keeps a LUN to one mount on this host. A URL can be spelt in many ways, so it has
 * two parts.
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

struct lun_lock {
    int fd, identity_fd;
    uint64_t key;
    uint64_t inherited[2]; /* from a volume that did not end cleanly; 0 if none */
};

/* Has a fresh key, and holds nothing yet. */
struct lun_lock lun_lock_new(void);

/*
 * Refuses at once if a live mount has this `name`, and waits for one that is on its way out. The
 * name is the URL. An RBD image has an identity that is unique, and needs no second part.
 */
int lun_lock_take(const struct source *source, const char *name, struct lun_lock *lock,
                  struct error *error);

/* Call it before reading the reservation. `name_hash` is that of the LUN's designators. */
int lun_lock_take_identity(struct lun_lock *lock, const struct source *source, uint64_t name_hash,
                           struct error *error);

/* For when the target shows our reservation, and for when it may have lost it. */
void lun_lock_release_identity(const struct lun_lock *lock);
void lun_lock_retake_identity(const struct lun_lock *lock);

enum holder {
    HOLDER_NONE,
    HOLDER_LIVE_MOUNT, /* on this host */
    HOLDER_DEAD_MOUNT, /* likewise */
    HOLDER_OTHER_HOST,
};

/* Whose reservation key this is. Takes nothing. */
enum holder lun_lock_identify_holder(uint64_t key);

/* As lun_lock_take(), for the mount whose key holds the LUN. Inherits the key of a dead one. */
int lun_lock_meet_holder(struct lun_lock *lock, const struct source *source, uint64_t holder,
                         struct error *error);

bool lun_lock_inherits(const struct lun_lock *lock, uint64_t key);

/* Call it before reserving. It also keeps the key that holds the LUN until then, if inherited. */
int lun_lock_record(const struct lun_lock *lock, const struct source *source, uint64_t holder,
                    struct error *error);

/* Tells a would-be successor that waiting is worth it. Any thread may call it. */
void lun_lock_announce_end(const struct lun_lock *lock);

/* Call it once the target no longer has the key. */
void lun_lock_forget_key(const struct lun_lock *lock);
