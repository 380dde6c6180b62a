#include "agent/probe/observation.h"

#include <string.h>

static void free_subject(void *pointer)
{
    struct subject *subject = pointer;
    g_free(subject->name);
    g_free(subject);
}

void observation_clear(struct observation *observation)
{
    g_clear_pointer(&observation->files, g_ptr_array_unref);
    g_clear_pointer(&observation->programs, g_ptr_array_unref);
}

GPtrArray *subjects_new(void)
{
    return g_ptr_array_new_with_free_func(free_subject);
}

void subjects_add(GPtrArray *subjects, char *name, const struct write_counts *counts)
{
    struct subject *subject = g_new(struct subject, 1);
    *subject = (struct subject){name, *counts};
    g_ptr_array_add(subjects, subject);
}

static int compare_names(const void *left, const void *right)
{
    return strcmp((*(struct subject *const *)left)->name, (*(struct subject *const *)right)->name);
}

static int compare_ranks(const void *left, const void *right)
{
    const struct write_counts *a = &(*(struct subject *const *)left)->counts;
    const struct write_counts *b = &(*(struct subject *const *)right)->counts;
    if (a->blocked_writes != b->blocked_writes)
        return a->blocked_writes > b->blocked_writes ? -1 : 1;
    if (a->writes != b->writes)
        return a->writes > b->writes ? -1 : 1;
    return compare_names(left, right);
}

void subjects_rank(GPtrArray *subjects)
{
    g_ptr_array_sort(subjects, compare_names);
    for (unsigned count = subjects->len; count > 1; count--) {
        struct subject *earlier = subjects->pdata[count - 2], *later = subjects->pdata[count - 1];
        if (strcmp(earlier->name, later->name) == 0) {
            counters_add(&earlier->counts, &later->counts, sizeof later->counts);
            g_ptr_array_remove_index_fast(subjects, count - 1);
        }
    }
    g_ptr_array_sort(subjects, compare_ranks);
}

void counters_add(void *sum, const void *more, size_t size)
{
    for (size_t i = 0; i < size / sizeof(__u64); i++)
        ((__u64 *)sum)[i] += ((const __u64 *)more)[i];
}

uint64_t pages_written_back(const struct probe_totals *totals)
{
    uint64_t pages = 0;
    for (int i = 0; i < DIRTY_BUCKETS; i++)
        pages += totals->dirty_shares[i];
    return pages;
}

double mean_dirty_share(const struct probe_totals *totals)
{
    struct partial_pages partial = totals->partial.fetched;
    counters_add(&partial, &totals->partial.other, sizeof partial);
    uint64_t whole_bytes = totals->dirty_shares[DIRTY_BUCKETS - 1] * PROBE_PAGE_SIZE;
    return share(whole_bytes + partial.dirty_bytes, whole_bytes + partial.bytes);
}
