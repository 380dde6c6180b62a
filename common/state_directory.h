/* Where this host keeps what outlives a mount and a boot. */
#pragma once

/* As the operator knows it. */
const char *state_directory(void);

/*
 * A mount may come to cover the directory, as one at /var/lib does, and bassd must never wait for
 * its own mount. So it opens the directory first, and pins that descriptor, unless it is negative.
 */
int state_directory_open(void);
void state_directory_pin(int fd);
int state_directory_pinned_fd(void);

/* The path by which to reach it. */
const char *state_directory_path(void);

/* Of the file that stands for `name`, which may be any text. For the caller to g_free(). */
char *state_file_path(const char *name, const char *suffix);
