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
    g_clear_pointer(&observation->subtree, g_free);
    g_clear_pointer(&observation->directories, g_ptr_array_unref);
    g_clear_pointer(&observation->programs, g_ptr_array_unref);
    g_clear_pointer(&observation->moves, g_ptr_array_unref);
    g_clear_pointer(&observation->preload_uses, g_ptr_array_unref);
}

GPtrArray *subjects_new(void)
{
    return g_ptr_array_new_with_free_func(free_subject);
}

void subjects_add(GPtrArray *subjects, char *name, const struct activity *counts)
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
    const struct activity *a = &(*(struct subject *const *)left)->counts;
    const struct activity *b = &(*(struct subject *const *)right)->counts;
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

GPtrArray *subjects_that_wrote(const GPtrArray *subjects)
{
    GPtrArray *chosen = g_ptr_array_new();
    for (unsigned i = 0; i < subjects->len; i++)
        if (((struct subject *)subjects->pdata[i])->counts.writes)
            g_ptr_array_add(chosen, subjects->pdata[i]);
    return chosen;
}

static uint64_t waited_ns(const struct subject *subject)
{
    const struct activity *counts = &subject->counts;
    return counts->blocked_ns + counts->cold_read_ns + counts->sync_ns + counts->fuse_ns;
}

static int compare_waits(const void *left, const void *right)
{
    uint64_t a = waited_ns(*(struct subject *const *)left);
    uint64_t b = waited_ns(*(struct subject *const *)right);
    return a == b ? compare_names(left, right) : a > b ? -1 : 1;
}

GPtrArray *subjects_that_waited(const GPtrArray *subjects)
{
    GPtrArray *chosen = g_ptr_array_new();
    for (unsigned i = 0; i < subjects->len; i++) {
        const struct activity *counts = &((struct subject *)subjects->pdata[i])->counts;
        if (counts->blocked_writes || counts->cold_reads || counts->syncs || counts->fuse_requests)
            g_ptr_array_add(chosen, subjects->pdata[i]);
    }
    g_ptr_array_sort(chosen, compare_waits);
    return chosen;
}

static void free_move(void *pointer)
{
    struct move *move = pointer;
    g_free(move->ends[0]);
    g_free(move->ends[1]);
    g_free(move);
}

GPtrArray *moves_new(void)
{
    return g_ptr_array_new_with_free_func(free_move);
}

void moves_add(GPtrArray *moves, char *from, char *to)
{
    struct move *move = g_new(struct move, 1);
    *move = (struct move){{from, to}};
    g_ptr_array_add(moves, move);
}

static void free_preload_use(void *pointer)
{
    struct preload_use *use = pointer;
    g_free(use->program);
    g_free(use->path);
    g_free(use);
}

GPtrArray *preload_uses_new(void)
{
    return g_ptr_array_new_with_free_func(free_preload_use);
}

void preload_uses_add(GPtrArray *uses, char *program, char *path,
                      const struct preload_counts *counts)
{
    struct preload_use *use = g_new(struct preload_use, 1);
    *use = (struct preload_use){program, path, *counts};
    g_ptr_array_add(uses, use);
}

char *path_from_root(const struct observation *observation, const char *name)
{
    bool is_whole = !g_str_has_prefix(name, PARTIAL_PATH_PREFIX);
    return g_strconcat(is_whole ? observation->subtree : "", name, NULL);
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
