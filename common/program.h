/* Running another program to its end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

/*
 * Looks for argv[0] in PATH, and kills it at the deadline. With `output`, which the caller frees,
 * that gets its standard output and nothing is shown. With NULL, only its standard error is shown.
 * Returns -ENOENT if it is not installed, -ETIMEDOUT, or -EIO if it fails.
 */
int program_run(const char *const *argv, uint64_t deadline_us, char **output, struct error *error);

/* Whether systemd is this machine's init, and so `systemctl` can start and stop units. */
bool systemd_is_running(void);
