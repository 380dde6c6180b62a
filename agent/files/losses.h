/*
 * Writes that failed after they had returned, as the mount remembers them. The volume may give up a
 * patch long after its file was closed and forgotten, so files are named by their inodes here.
 *
 * Does no I/O. Calls may come from any thread. The lock nests inside a file's.
 */
#pragma once

#include "agent/files/lower.h"
#include "agent/handover/parcel.h"
#include "agent/volume/client.h"
#include "common/stats.h"

struct losses;

/* `volume` is NULL over a directory. */
struct losses *losses_new(const struct volume_client *volume, struct stats *stats);
void losses_free(struct losses *losses);

/* Bracket volume_patch(), whose owner is to be the inode's number. */
void losses_begin_patches(struct losses *losses, struct file_id file);
void losses_end_patches(struct losses *losses, struct file_id file);

/* Bracket a volume_flush(). If it succeeds, the patches before it can no longer be lost. */
uint64_t losses_before_flush(struct losses *losses);
void losses_after_flush(struct losses *losses, uint64_t before);

/* Whether so many files have patches that may yet be lost, that a flush is due to forget them. */
bool losses_need_flush(struct losses *losses);

/* Whether any file has lost a patch and not taken note. */
bool losses_are_untaken(struct losses *losses);

/* Whether the file has lost a patch since the last call. */
bool losses_take(struct losses *losses, struct file_id file);

/* Says that a write was lost in another way, of which its file knows. */
void losses_note_error(struct losses *losses, int error);

/* The latest error of any file, if there was one since `*seen`, which this brings up to date. */
int losses_check_all(struct losses *losses, _Atomic uint64_t *seen);

/* For a restart, once the volume has flushed every patch or given it up. */
void losses_save(struct losses *losses, struct parcel *parcel);
void losses_restore(struct losses *losses, struct parcel *parcel);
