/*
 * Positions in a directory as programs see them, through telldir and d_off. A 32-bit program
 * without large-file support takes 31 bits, and FUSE does not say which programs those are. ext4
 * gives us hashes of 63 bits, so these are shortened for all. No I/O; any thread may call.
 */
#pragma once

#include <glib.h>
#include <stdint.h>

/* Those of one directory, shared by all its opens as the kernel's cache of it is. Starts zeroed. */
struct cookies {
    GHashTable *exact; /* the few positions that the start of their hash does not identify */
};

void cookies_clear(struct cookies *cookies);

/* Where a listing goes on from, if the entry at `position` needs no exact cookie. */
int64_t cookie_rounding(int64_t position);

/* For the entry at `position`, which follows the one at `previous`. */
int64_t cookie_for(struct cookies *cookies, int64_t previous, int64_t position);

/* A position from which a listing goes on with that entry. */
int64_t cookie_position(struct cookies *cookies, int64_t cookie);

/* For a restart. The first appends rows of this, with `node` set as given. */
struct cookie_row {
    uint64_t node;
    int64_t cookie, position;
};

void cookies_save(const struct cookies *cookies, uint64_t node, GArray *rows);
void cookies_restore(struct cookies *cookies, const struct cookie_row *row);
