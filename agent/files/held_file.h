/*
 * The writes that are held for one lower file, and their way down: meanwhile its size and times
 * seem to stand still, and its errors wait for the next sync. What to hold is the absorber's
 * choice.
 *
 * Calls may come from any thread. Locks nest in this order: the I/O lock, the file's own, and then
 * the backlog's or the losses'. Only the first is ever held during I/O.
 */
#pragma once

#include <sys/stat.h>

#include "agent/files/backlog.h"
#include "agent/files/past.h"
#include "agent/files/routes.h"

struct held_file;

struct held_file *held_file_new(struct backlog *backlog, const struct routes *routes, void *owner,
                                const int *fd);
void held_file_free(struct held_file *file);

const struct backlog_entry *held_file_entry(const struct held_file *file);

/*
 * The I/O lock. A drain has it to itself while ranges are on their way down, and all other I/O on
 * the lower file shares it. So no read caches a page that is about to be patched, no block is freed
 * under a patch, and whoever shares it finds each byte in one place or the other.
 */
void held_file_share_io(struct held_file *file);
bool held_file_try_share_io(struct held_file *file);
void held_file_end_io(struct held_file *file);

struct file_sizes {
    uint64_t lower;    /* as last seen */
    uint64_t held_end; /* the least size that the file has; 0 while it is clean */
};

struct file_sizes held_file_sizes(struct held_file *file);

/* Looks at the lower file's size again. Returns false if that file refuses writes, or times. */
bool held_file_examine(struct held_file *file);

/* These bracket held_file_put(). The first fails if the file is in use around the overlay. */
bool held_file_claim(struct held_file *file);
void held_file_unclaim(struct held_file *file);

/* Has the file drained soon, if somebody around the overlay is waiting for it. */
void held_file_heed_recall(struct held_file *file);

/* Needs room from backlog_reserve(), and not the I/O lock. */
void held_file_put(struct held_file *file, const void *data, size_t length, uint64_t offset);

/* Copies the bytes if all of them are held. Those are the newest, so it needs no I/O lock. */
bool held_file_read_held(struct held_file *file, void *buffer, size_t length, uint64_t offset);

/* Has the file's next sync fail. */
void held_file_note_error(struct held_file *file, int error);

/* Only that of each present open. A user can cause this, so it must not keep the file in memory. */
void held_file_fail_opens(struct held_file *file, int error);

/* A write to one of these only seems to avoid a wait, so as many are left uncounted. */
void held_file_note_cached_above(struct held_file *file, uint64_t pages);

/* These four need the I/O lock shared. */

void held_file_note_written(struct held_file *file, uint64_t start, uint64_t end);
void held_file_note_truncated(struct held_file *file, uint64_t size);

/* Finds the next pages, from `*start` on and before `limit`, that ranges do not wholly cover. */
bool held_file_next_gap(struct held_file *file, uint64_t *start, uint64_t *end, uint64_t limit);

/* Copies what is held over `buffer`, which stands for the file from `offset` on. Returns
 * `held_end`. */
uint64_t held_file_apply(struct held_file *file, void *buffer, size_t length, uint64_t offset);

/* One ascending pass. It ends where the file did, so that a steady writer cannot prolong it. */
void held_file_drain(struct held_file *file, enum urgency urgency);

/* Fails if a write was lost since `*errors_seen`. */
int held_file_end_sync(struct held_file *file, uint64_t *errors_seen);

/* Whether held_file_end_sync() would succeed, with no lost bytes to take. It reports nothing. */
bool held_file_has_no_news(struct held_file *file, const uint64_t *errors_seen);

/* As their namesakes in absorber.h. */
void held_file_drain_soon(struct held_file *file);
int held_file_stat(struct held_file *file, struct stat *status);
uint64_t held_file_errors_seen(struct held_file *file);
bool held_file_take_lost_bytes(struct held_file *file);
bool held_file_is_busy(struct held_file *file);
uint64_t held_file_bytes(struct held_file *file);
uint64_t held_file_waits_avoided(struct held_file *file);
struct file_past held_file_past(struct held_file *file);
void held_file_set_past(struct held_file *file, const struct file_past *past);
