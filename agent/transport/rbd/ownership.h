/*
 * Keeping an image to one writer. Each call waits.
 *
 * RBD's exclusive lock keeps other programs out. But it belongs to one client, so a restart must
 * release it for a moment, and any client may break it once its holder has been silent for 30 s. So
 * a mount also has a claim, which is to it what the reservation is on iSCSI: it bears the mount's
 * key, outlasts restarts and crashes, and names the clients that a takeover must blocklist.
 *
 * A reader holds neither, so that many can share an image. It only makes sure that no mount writes.
 */
#pragma once

#include "agent/transport/config.h"
#include "agent/transport/lun_lock.h"
#include "agent/transport/rbd/image.h"

enum ownership_state {
    OWNERSHIP_NONE,
    OWNERSHIP_READING,
    OWNERSHIP_INHERITED,   /* from the old volume of a restart: the claim, and not yet the lock */
    OWNERSHIP_HELD,        /* both */
    OWNERSHIP_HANDED_OVER, /* the claim; the new volume of a restart may have taken the lock */
};

struct ownership {
    const struct transport_config *config;
    const struct image *image;
    enum ownership_state state;
    struct lun_lock local;
    uint64_t writer_key;                     /* for a reader: of the dead mount that it ignores */
    char predecessor[CEPH_CLIENT_NAME_SIZE]; /* the old volume's client, which may yet carry on */
};

/* Both are for a new mount of an open image. The first changes nothing, and reports the holder. */
int ownership_inspect(struct ownership *ownership, struct error *error);
int ownership_begin(struct ownership *ownership, struct error *error);

/* As Ceph answers a client that it has blocklisted. */
#define OUSTED (-ESHUTDOWN)

/* Fails with OUSTED if the image is no longer this mount's. */
int ownership_check(const struct ownership *ownership, struct error *error);

/* Releases the exclusive lock, if it is held, and takes it again. */
int ownership_hand_over(struct ownership *ownership, struct error *error);
int ownership_resume(struct ownership *ownership, struct error *error);

/* Gives up the claim too. */
int ownership_end(struct ownership *ownership, struct error *error);

void ownership_save(const struct ownership *ownership, struct parcel *state);
void ownership_inherit(struct ownership *ownership, struct parcel *state);
