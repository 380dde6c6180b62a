#pragma once

#include <stdbool.h>
#include <stdint.h>

/*
 * Drops the file's pages from the kernel's cache, and returns whether none is left. Mapped ones
 * stay. bassd could force them out, but a page that is taken from under a write can come back
 * stale.
 */
bool page_cache_drop(int fd, uint64_t file_size, bool is_only_reader);
