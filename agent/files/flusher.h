/*
 * What the absorbing files of one mount share: the bound on their memory, and the threads that
 * drain them in the background. Calls may come from any thread.
 *
 * In this folder, calls point one way:
 *
 *     absorber -> flusher -> held_file -> backlog -> budget, schedule, sync_priority
 *                                      -> routes  -> losses, sectors, space, stoppage, lower
 *                                      -> lease, ranges, times
 *
 * and `rings` calls `ring`, which calls the absorber.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "agent/files/space.h"
#include "agent/handover/parcel.h"
#include "agent/volume/client.h"
#include "common/stats.h"

struct backlog;
struct flusher;
struct held_file;
struct routes;

struct flusher_config {
    int lower_fd;                 /* the lower root; borrowed */
    struct volume_client *volume; /* NULL over a directory */
    struct stats *stats;
    uint64_t memory_bytes;
    uint64_t max_age_us;
    unsigned max_files; /* with held bytes; each keeps a descriptor open */
    bool needs_leases;  /* others can open the lower files: see lease.h */

    /*
     * Keep an absorber and its descriptor alive, for its owner, while it holds bytes. `pin` is only
     * called on what is pinned or open already, and must not block. `unpin` runs with no locks.
     */
    void (*pin)(void *owner);
    void (*unpin)(void *owner);

    /* Says that absorber_has_room() may have become true. Runs with locks, and must take none. */
    void (*has_room)(void *context);

    /* Has the writes held that have returned under a promise. Runs with no locks. */
    void (*gather)(void *context);
    void *context;
};

int flusher_start(const struct flusher_config *config, struct flusher **flusher);

/* Ends the threads and frees the flusher. Nothing may be held any more. */
void flusher_stop(struct flusher *flusher);

/*
 * Makes everything written so far durable. Fails if any write has been lost since `*errors_seen`,
 * which starts at 0 and is brought up to date.
 */
int flusher_sync(struct flusher *flusher, _Atomic uint64_t *errors_seen);

/* Hands everything held so far to the lower files or the volume. A sync reports any failure. */
void flusher_drain_all(struct flusher *flusher);

/* Has the threads drain what was written by that moment, and returns whether any of it is left. */
bool flusher_hasten(struct flusher *flusher, uint64_t before_us);

/* Says that a write was lost. */
void flusher_note_error(struct flusher *flusher, int error);

/* Makes a lower directory durable, and all patches so far. */
int flusher_sync_lower(struct flusher *flusher, int fd, bool data_only);

/* While paused, there is no room for any write. What was held is left to the next sync. */
void flusher_set_paused(struct flusher *flusher, bool paused);

/*
 * Call before what may take this much space, and with no locks: held writes get theirs first.
 * Keep the claim until it has been taken.
 */
struct space_claim flusher_make_way(struct flusher *flusher, uint64_t bytes);

/* Whether the file system is nearly full for ordinary users. */
bool flusher_space_is_short(struct flusher *flusher);

/* The error of a file system that takes no more writes, or 0. `fd` is a file open for writing. */
int flusher_check_stoppage(const struct flusher *flusher, int fd);

/* As losses_save() and losses_restore(). */
void flusher_save(struct flusher *flusher, struct parcel *parcel);
void flusher_restore(struct flusher *flusher, struct parcel *parcel);

/* The rest are for absorbers. */

struct backlog *flusher_backlog(const struct flusher *flusher);
const struct routes *flusher_routes(const struct flusher *flusher);

/* Drains the file, unless `held` is NULL, and makes it durable along with all patches so far. */
int flusher_sync_file(struct flusher *flusher, struct held_file *held, int fd, bool data_only);
