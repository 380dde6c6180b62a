/* Questions about a file of the lower file system, asked through a descriptor. */
#pragma once

#include <linux/fiemap.h>
#include <stdbool.h>
#include <stdint.h>

/* A name for the calls that take no descriptor, or none that was opened with O_PATH. */
struct fd_path {
    char text[32];
};

struct fd_path lower_path(int fd);

/* Returns a new descriptor of the same file, even if that has no name any more. */
int lower_reopen(int fd, int flags);

struct file_id {
    uint64_t inode;
    uint32_t generation; /* tells a file from deleted ones with its number; 0 if unknown */
};

struct file_id lower_file_id(int fd);

/* For the log. 0 if unknown. */
uintmax_t lower_inode(int fd);

/* Whether `fd` is the only open description of its file. A mapping counts as one. */
bool lower_is_only_user(int fd);

/* Whether the file has the attribute of `chattr +S`. If that is unknown, it may. */
bool lower_may_be_synchronous(int fd);

/*
 * Whether lower_cached_pages() uses cachestat (Linux 6.5), which also counts a page that is still
 * being read. Otherwise its answer is only good as a guess.
 */
bool lower_residency_is_exact(void);

/* How many of the bytes' pages are in the page cache; a negative errno if unknown. */
int64_t lower_cached_pages(int fd, uint64_t offset, uint64_t length);

bool lower_is_cached(int fd, uint64_t offset, uint64_t length);

#define EXTENT_WINDOW 64

/* Some extents of a file. Good only while nothing can move its blocks. */
struct extent_window {
    int fd;
    uint64_t limit;      /* no question goes beyond this offset */
    uint64_t start, end; /* what `extents` describes */
    unsigned count;
    struct fiemap_extent extents[EXTENT_WINDOW];
};

/*
 * Whether the bytes from `start` up to `end` lie in one extent that is written, unshared and
 * stored as it reads, and if so, where. Ascending questions take the fewest system calls.
 */
bool lower_find_plain(struct extent_window *window, uint64_t start, uint64_t end,
                      uint64_t *device_offset);
