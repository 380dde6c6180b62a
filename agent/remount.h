/*
 * The kernel remounts the overlay read-only, or writable again, without a word to us. We see it in
 * the mount table, and do the same to the lower file system, which closes or opens its journal.
 * A change that arrives before we have looked opens the journal itself. With overlay=DIR it is the
 * file system that is remounted, and the overlay's mounts that follow.
 */
#pragma once

#include "agent/visible.h"

struct remount;

struct remount *remount_new(const struct options *options, struct file_system *fs,
                            struct visible *visible);
void remount_free(struct remount *remount);

/* Brings the lower file system into line, if the mount has changed. For the main thread. */
int remount_follow(struct remount *remount, bool frozen, struct error *error);

/* The overlay's `prepare_change`, which runs on its threads. */
void remount_prepare_change(void *remount);

/* Whether the lower file system could not follow the last change. From any thread. */
bool remount_is_partial(const struct remount *remount);

/* For a restart, while the overlay serves no request. */
void remount_save(const struct remount *remount, struct parcel *state);
void remount_restore(struct remount *remount, struct parcel *state);
