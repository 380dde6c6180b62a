/*
 * Where the lower file system is mounted in public, a file can be opened around the overlay: by
 * handle, or through a bind mount. So bytes are held there only under a write lease on the lower
 * file. Whoever opens it recalls the lease, and the kernel has them wait until the file is drained.
 * While they have it open, no lease is granted and nothing is held.
 *
 * Our own opens recall a lease too, so a drain must not open the file again.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Under its owner's lock. All zeros is one that is not taken. */
struct lease {
    bool taken, recalled;
    unsigned claims;       /* writes that are about to be held */
    uint64_t recalls_seen; /* of any lease, when this one was last looked at */
};

/* Call before any thread starts: all of them must leave the signal of a recall pending. */
void leases_prepare(void);

/* Whether some lease of this process has been recalled since the last call. Does not wait. */
bool leases_poll(void);

/* Takes the lease if need be. Fails if anybody else has the file open, or is waiting to. */
bool lease_claim(struct lease *lease, int fd);
void lease_unclaim(struct lease *lease);

/* Gives it up, unless it is claimed. For a file that holds nothing. */
void lease_release(struct lease *lease, int fd);

/* Whether somebody waits for the file, as far as leases_poll() has found out. */
bool lease_is_recalled(struct lease *lease, int fd);

/* Asks the kernel, which also ends a recalled lease by itself after 45 s. Needs no lock. */
bool lease_is_intact(int fd);
