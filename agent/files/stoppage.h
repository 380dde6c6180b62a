/*
 * Whether the lower file system has stopped taking writes: it was shut down, or has turned
 * read-only after an error. Nothing announces either, so each write that is to be held has to ask.
 */
#pragma once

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

/* Asks statfs too. */
int stoppage_check_fully(enum lower_type type, int fd);
