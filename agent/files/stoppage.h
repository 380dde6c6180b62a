/*
 * Whether the lower file system has stopped taking writes: it was shut down, or has turned
 * read-only after an error. Nothing announces either, so writes that are to be held have to ask.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum lower_type {
    LOWER_EXT4,
    LOWER_XFS,
};

enum lower_type lower_type_of(int fd);

/*
 * Returns the error that a write would get from a stopped file system, or else 0. `fd` is a regular
 * file that is open for writing. Makes one system call, which waits for no I/O and no thaw.
 * Before Linux 6.6, an ext4 that has turned read-only says so through statfs, if at all.
 */
int stoppage_check(enum lower_type type, int fd);

struct stoppage {
    enum lower_type type;
    _Atomic uint64_t running_us; /* the file system had not stopped by then */
};

/* The same for a run of quick writes: an answer that is 50 microseconds old still counts. */
bool stoppage_is_likely(struct stoppage *stoppage, int fd, uint64_t now);

/* Asks statfs too. */
int stoppage_check_fully(enum lower_type type, int fd);
