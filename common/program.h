/* Running another program to its end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/*
 * Looks for argv[0] in PATH, and kills it at the deadline. Its standard output goes to `*output`,
 * which the caller frees, or with NULL nowhere. Returns -ENOENT if it is not installed, -ETIMEDOUT,
 * or -EIO if it fails.
 */
int program_run(const char *const *argv, uint64_t deadline_us, char **output, struct error *error);

/* Whether systemd is this machine's init, and so `systemctl` can start and stop units. */
bool systemd_is_running(void);
