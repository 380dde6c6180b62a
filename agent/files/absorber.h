/*
 * The data of one lower file, with the writes that are held for it on top. Calls may come from any
 * thread, but a write must not run beside a truncation, or a read or write of the same bytes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "agent/files/budget.h"
#include "agent/files/flusher.h"
#include "agent/files/identity.h"
#include "agent/files/past.h"

#define ABSORBER_MAX_WRITE BUDGET_MAX_WRITE

/* No system call's error: the write has changed nothing, and is to be made again when there is
 * room. */
#define ABSORBER_NO_ROOM 4096

struct absorber;

/* The owner keeps `*fd` open on the file during any call that does I/O, and while it is pinned. */
struct absorber *absorber_new(struct flusher *flusher, void *owner, const int *fd);
void absorber_free(struct absorber *absorber);

/*
 * Unless holding, every write goes straight to the lower file. While holding, all I/O on the file
 * must go through the absorber, and no mapping of the lower file may exist.
 */
void absorber_set_holding(struct absorber *absorber, bool holding);

/* Holds the write if that takes no waiting at all. Otherwise absorber_write() has to do it. */
bool absorber_try_hold(struct absorber *absorber, const void *data, size_t length, uint64_t offset);

/*
 * Promises to hold a ringful of overwrites, and says for how many the target has time. Or returns
 * why not. A freeze waits for the promise to end. None of these does any I/O.
 */
const char *absorber_promise(struct absorber *absorber, uint64_t *writes);
void absorber_hold_promised(struct absorber *absorber, const void *data, size_t length,
                            uint64_t offset);
void absorber_end_promise(struct absorber *absorber);

/* Writes may have been lost. The next sync of each open of this file fails, and no other. */
void absorber_note_damaged_ring(struct absorber *absorber);

/* While it is holding. */
uint64_t absorber_size(struct absorber *absorber);

/*
 * These return the bytes transferred. With `direct`, O_DIRECT's rules of alignment apply. A write
 * may wait for I/O, but never for room: it returns -ABSORBER_NO_ROOM.
 */
ssize_t absorber_write(struct absorber *absorber, const void *data, size_t length, uint64_t offset,
                       struct identity writer, bool direct);
ssize_t absorber_read(struct absorber *absorber, void *buffer, size_t length, uint64_t offset,
                      bool direct);

/* Copies the bytes if all of them are held, which waits for nothing. */
bool absorber_read_held(struct absorber *absorber, void *buffer, size_t length, uint64_t offset);

/* A read whose bytes the kernel will not cache above us. */
ssize_t absorber_read_uncached(struct absorber *absorber, void *buffer, size_t length,
                               uint64_t offset);

/* About how much of what it has read or streamed was dropped from the lower file's cache. */
uint64_t absorber_bytes_only_above(const struct absorber *absorber);
void absorber_note_nothing_above(struct absorber *absorber);

/* Starts reading these bytes into the lower file's cache, unless that would wait for a drain. */
void absorber_prefetch(struct absorber *absorber, uint64_t offset, uint64_t length);

/* Writes at the lower file's end, wherever that is, and holds nothing. */
ssize_t absorber_append(struct absorber *absorber, const void *data, size_t length,
                        struct identity writer);

/* Whether a write is likely to find room now. Is quick, and takes only the backlog's lock. */
bool absorber_has_room(struct absorber *absorber);

int absorber_truncate(struct absorber *absorber, uint64_t size);

/* As if the held writes had been made on the lower file. */
int absorber_stat(struct absorber *absorber, struct stat *status);

/* Hands everything held so far to the lower file or the volume. The next sync reports failures. */
void absorber_drain(struct absorber *absorber);

/* Has the flusher do so within some milliseconds, for a file that has been closed. */
void absorber_drain_soon(struct absorber *absorber);

/*
 * These bracket any other operation that reads or changes the lower file's data, blocks or times:
 * it comes after all earlier writes, and no drain runs meanwhile. They accept NULL. With two
 * files, begin with the one at the lower address.
 */
void absorber_begin(struct absorber *absorber);
void absorber_end(struct absorber *absorber);

/* Where an open of the file starts in its errors: it is told of any that nobody has been yet. */
uint64_t absorber_errors_seen(struct absorber *absorber);

/* Makes the file durable. Fails if a write was lost since `*errors_seen`, and updates that. */
int absorber_sync(struct absorber *absorber, bool data_only, uint64_t *errors_seen);

/* Makes it durable, or returns false and leaves it to the next absorber_sync() to say why not. */
bool absorber_try_sync(struct absorber *absorber, bool data_only, const uint64_t *errors_seen);

/*
 * Whether written bytes have been lost since the last call. If so, it drops the lower file's cache,
 * and the caller must drop the one above, since either may still show them.
 */
bool absorber_take_lost_bytes(struct absorber *absorber);

/* Whether it has something that the lower file lacks: held writes, or an error to report. */
bool absorber_is_busy(struct absorber *absorber);

uint64_t absorber_held_bytes(struct absorber *absorber);

/* How many of all its drained writes would have waited for a read. */
uint64_t absorber_waits_avoided(struct absorber *absorber);

/* For a restart. Nothing may be held. */
struct file_past absorber_past(struct absorber *absorber);
void absorber_set_past(struct absorber *absorber, const struct file_past *past);
