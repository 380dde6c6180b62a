/*
 * Whoever runs bassd in the foreground takes its exit for the end of the mount, and a container
 * ends with it. So after a restart that process stays, and stands in for the one that serves: it
 * passes SIGTERM on, and exits as that one does. A pipe tells it of each successor.
 *
 * systemd could be sent MAINPID instead. But it does not wait for a main process that was not its
 * own child at that moment, and would kill it in the middle of a stop.
 */
#pragma once

#include <sys/types.h>

#include "agent/handover/parcel.h"

/* For a bassd that is started in the foreground. Without this, the rest do nothing but exit. */
int stand_in_prepare(struct error *error);

void stand_in_offer(struct parcel *offer);
void stand_in_inherit(struct parcel *offer);
void stand_in_follow(pid_t successor);

/* The first process runs this same program anew, which leaves nothing of the mount open. */
_Noreturn void stand_in_or_exit(const char *mountpoint);

/* What that then does. Returns the exit status. */
int stand_in_main(void);
