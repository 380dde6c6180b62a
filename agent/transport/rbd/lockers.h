/* The locks on an image's header object, and the clients that hold them. Each call waits. */
#pragma once

#include "agent/transport/rbd/image.h"

#define LOCK_EXCLUSIVE "rbd_lock" /* RBD's own, as `rbd lock ls` shows it */
#define LOCK_CLAIM "bass"         /* shared by the clients of one mount, whose key is its tag */

#define LOCKERS_MOST 16

struct locker {
    char client[CEPH_CLIENT_NAME_SIZE];
    char cookie[128], address[128];
};

struct lockers {
    const char *lock;
    uint64_t key; /* of a claim; 0 if nobody has one */
    unsigned count;
    struct locker each[LOCKERS_MOST];
};

int lockers_read(const struct image *image, const char *lock, struct lockers *lockers,
                 struct error *error);
bool lockers_include(const struct lockers *lockers, const char *client);

/* Fails with -EBUSY if there is a claim with another key. */
int lockers_join_claim(const struct image *image, uint64_t key, struct error *error);

/* Only for a client that is blocklisted, or that is known to have no write under way. */
int locker_remove(const struct image *image, const char *lock, const struct locker *locker,
                  struct error *error);

/* On return, no OSD carries out a write of theirs after one of ours. */
int lockers_blocklist(const struct image *image, const struct lockers *lockers, uint32_t seconds,
                      struct error *error);
