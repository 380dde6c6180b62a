/* Which pages of a file an open needed, and so which ones the next is likely to. Plain data. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "bpf/accesses.h"

#define PATTERN_PAGE_SIZE 4096
#define PATTERN_MAX_RUNS MAX_ACCESSED_SPANS

struct page_run {
    uint32_t first : 25;     /* unless `at_end` */
    uint32_t pages : 5;      /* 0 ends the list */
    uint32_t at_end : 1;     /* the last pages, however long the file has become */
    uint32_t is_trusted : 1; /* worth fetching */
};

struct pattern {
    struct page_run runs[PATTERN_MAX_RUNS];
};

/* What one open of a file did. */
struct accesses {
    uint64_t file_pages; /* as it was opened */
    struct accessed_spans needed, mapped;
};

/*
 * Replaces the pattern. A run is trusted if the last pattern had it, or one beside it, as a ring
 * buffer does; with `trusts_first`, also if there was none. An open that needed many places, or a
 * long one, leaves nothing: readahead serves it better.
 */
void pattern_learn(struct pattern *pattern, const struct accesses *accesses, bool trusts_first);

static inline bool pattern_is_empty(const struct pattern *pattern)
{
    return pattern->runs[0].pages == 0;
}

/* The trusted runs that lie in a file of this length. None if there is only one to wait for. */
struct accessed_spans pattern_guess(const struct pattern *pattern, uint64_t file_pages);
