/*
 * XFS refuses a UUID that is mounted already. That stops a second mount through another initiator,
 * but also the next mount after a crash, while programs hold files of the dead file system. A note
 * in the run directory tells the two cases apart.
 */
#pragma once

#include <stdbool.h>

#include "agent/mount/loop.h"

/* Whether the UUID is taken by a file system that BASS mounted. */
bool xfs_uuid_is_ours(int run_directory_fd, const char *uuid);

void xfs_uuid_note(int run_directory_fd, const char *uuid, struct loop_id loop);

/* Removes the note, unless its file system is still there. */
void xfs_uuid_forget(int run_directory_fd, const char *uuid);
