#include "preload/page_cache.h"

#include <sys/mman.h>
#include <sys/param.h>

#include "preload/libc.h"

/* From Linux 6.5, and so not in Debian 12's headers. The number is the same everywhere. */
#define CACHESTAT_NUMBER 451

#define MINCORE_PAGES 1024

/* mincore() looks at every page, at some milliseconds for each GiB. */
#define MAX_MINCORE_BYTES (UINT64_C(16) << 30)

static bool part_is_uncached(int fd, uint64_t offset, size_t size, size_t page_size)
{
    unsigned char present[MINCORE_PAGES];
    void *mapping = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, (off_t)offset);
    if (mapping == MAP_FAILED)
        return false;
    bool is_uncached = mincore(mapping, size, present) == 0;
    for (size_t i = 0; is_uncached && i < howmany(size, page_size); i++)
        is_uncached = !(present[i] & 1);
    munmap(mapping, size);
    return is_uncached;
}

/* For older kernels, and for containers whose filter of system calls is older than theirs. */
static bool mincore_finds_nothing(int fd, uint64_t file_size)
{
    size_t page_size = getpagesize(), step = MINCORE_PAGES * page_size;
    bool is_uncached = file_size <= MAX_MINCORE_BYTES;
    for (uint64_t at = 0; is_uncached && at < file_size; at += step)
        is_uncached = part_is_uncached(fd, at, MIN(step, file_size - at), page_size);
    return is_uncached;
}

bool page_cache_drop(int fd, uint64_t file_size, bool is_only_reader)
{
    struct {
        uint64_t offset, length;
    } whole_file = {0, 0};
    struct {
        uint64_t cached, dirty, in_writeback, evicted, recently_evicted;
    } pages;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    if (libc()->syscall(CACHESTAT_NUMBER, fd, &whole_file, &pages, 0) == 0)
        return pages.cached == 0;
    /* It misses a page that has been filled, until its reader runs again and marks it. */
    return is_only_reader && mincore_finds_nothing(fd, file_size);
}
