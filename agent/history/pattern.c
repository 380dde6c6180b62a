#include "agent/history/pattern.h"

#include <glib.h>
#include <stdlib.h>

/* What the fields of a run can hold. */
#define MAX_FIRST_PAGE ((1u << 25) - 1)
#define MAX_RUN_PAGES 31

/* 256 KiB take about as long to arrive as a round trip does. */
#define MAX_PATTERN_PAGES 64

static bool overlaps(struct accessed_span a, struct accessed_span b, uint32_t slack)
{
    return a.first_page <= (uint64_t)b.last_page + slack &&
           b.first_page <= (uint64_t)a.last_page + slack;
}

static bool overlaps_any(struct accessed_span span, const struct accessed_spans *list,
                         uint32_t slack)
{
    for (uint32_t i = 0; i < MIN(list->count, MAX_ACCESSED_SPANS); i++)
        if (overlaps(span, list->spans[i], slack))
            return true;
    return false;
}

static struct accessed_spans spans_of(const struct pattern *pattern, uint64_t file_pages,
                                      bool trusted_only)
{
    struct accessed_spans list = {0};
    for (int i = 0; i < PATTERN_MAX_RUNS && pattern->runs[i].pages > 0; i++) {
        struct page_run run = pattern->runs[i];
        uint64_t first = run.at_end ? file_pages - MIN(file_pages, run.pages) : run.first;
        if (first < file_pages && (run.is_trusted || !trusted_only))
            list.spans[list.count++] =
                (struct accessed_span){first, MIN(first + run.pages, file_pages) - 1};
    }
    return list;
}

static int compare_spans(const void *a, const void *b)
{
    const struct accessed_span *left = a, *right = b;
    return (left->first_page > right->first_page) - (left->first_page < right->first_page);
}

/* Sorts them, joins neighbours, and drops what the file did not have. Returns how many are left. */
static size_t normalize(struct accessed_span *spans, size_t count, uint64_t file_pages)
{
    qsort(spans, count, sizeof *spans, compare_spans);
    size_t kept = 0;
    for (size_t i = 0; i < count && spans[i].first_page < file_pages; i++) {
        struct accessed_span span = spans[i];
        span.last_page = CLAMP(span.last_page, span.first_page, file_pages - 1);
        if (kept > 0 && overlaps(spans[kept - 1], span, 1))
            spans[kept - 1].last_page = MAX(spans[kept - 1].last_page, span.last_page);
        else
            spans[kept++] = span;
    }
    return kept;
}

void pattern_learn(struct pattern *pattern, const struct accesses *accesses, bool trusts_first)
{
    uint64_t file_pages = accesses->file_pages;
    struct accessed_spans last = spans_of(pattern, file_pages, false);
    *pattern = (struct pattern){0};
    if (accesses->needed.count > MAX_ACCESSED_SPANS)
        return;

    /* A fault on a page that was fetched for it names only the neighbourhood. */
    struct accessed_span spans[2 * MAX_ACCESSED_SPANS];
    size_t count = 0;
    for (uint32_t i = 0; i < accesses->needed.count; i++)
        spans[count++] = accesses->needed.spans[i];
    for (uint32_t i = 0; i < last.count; i++)
        if (overlaps_any(last.spans[i], &accesses->mapped, 0) &&
            !overlaps_any(last.spans[i], &accesses->needed, 1))
            spans[count++] = last.spans[i];
    count = normalize(spans, count, file_pages);

    struct pattern learned = {0};
    for (size_t i = 0, total = 0; i < count; i++) {
        uint64_t pages = (uint64_t)spans[i].last_page - spans[i].first_page + 1;
        bool at_end = spans[i].last_page == file_pages - 1 && spans[i].first_page > 0;
        if (i == PATTERN_MAX_RUNS || pages > MAX_RUN_PAGES ||
            (total += pages) > MAX_PATTERN_PAGES ||
            (!at_end && spans[i].first_page > MAX_FIRST_PAGE))
            return;
        learned.runs[i] = (struct page_run){
            .first = at_end ? 0 : spans[i].first_page,
            .pages = pages,
            .at_end = at_end,
            .is_trusted = (trusts_first && last.count == 0) || overlaps_any(spans[i], &last, 1),
        };
    }
    *pattern = learned;
}

struct accessed_spans pattern_guess(const struct pattern *pattern, uint64_t file_pages)
{
    struct accessed_spans guess = spans_of(pattern, file_pages, true);
    /* Fetching one gains nothing, and would keep the kernel from reading ahead of it. */
    return guess.count > 1 ? guess : (struct accessed_spans){0};
}
