/* What a daemon has from whoever started it, and must not pass on to the programs that it serves.
 */
#pragma once

#include <stdbool.h>
#include <sys/resource.h>

#include "common/error.h"

/* Raises each resource limit as far as it is allowed to. Call it before any thread is started. */
void limits_lift(void);

bool limit_remains(int resource);

/* For RLIMIT_CPU and RLIMIT_FSIZE, under which the daemon would fail in mid-service. */
int limit_refuse(int resource, struct error *error);

/* Ignores the signals that a terminal, a log rotation or a limit sends, SIGHUP among them. */
void signals_ignore_stray(void);

/* Undoes nice, ionice, chrt and taskset, where they hold the process back. */
void priorities_reset(void);
