#include "agent/volume/kept.h"

#include <errno.h>

void kept_init(struct kept *kept)
{
    *kept = (struct kept){.runs = g_array_new(false, false, sizeof(struct kept_run))};
}

void kept_clear(struct kept *kept)
{
    g_array_unref(kept->runs);
}

static struct kept_run run_at(const struct kept *kept, unsigned index)
{
    return g_array_index(kept->runs, struct kept_run, index);
}

static unsigned first_that_ends_after(const struct kept *kept, uint64_t number)
{
    unsigned low = 0, high = kept->runs->len;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        if (run_at(kept, middle).end > number)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool kept_contains(const struct kept *kept, uint64_t number)
{
    unsigned index = first_that_ends_after(kept, number);
    return index < kept->runs->len && run_at(kept, index).start <= number;
}

/* The runs that overlap or touch a range, and the range that covers them and it. */
struct neighbours {
    unsigned index, count;
    struct kept_run hull;
    uint64_t blocks;
};

static struct neighbours find_neighbours(const struct kept *kept, struct kept_run range)
{
    struct neighbours found = {
        .index = first_that_ends_after(kept, range.start - (range.start > 0)), .hull = range};
    for (; found.index + found.count < kept->runs->len; found.count++) {
        struct kept_run run = run_at(kept, found.index + found.count);
        if (run.start > range.end)
            break;
        found.hull =
            (struct kept_run){MIN(found.hull.start, run.start), MAX(found.hull.end, run.end)};
        found.blocks += run.end - run.start;
    }
    return found;
}

static int replace(struct kept *kept, const struct neighbours *old, const struct kept_run *runs,
                   unsigned count)
{
    if (kept->runs->len - old->count + count > MAX_KEPT_RUNS)
        return -E2BIG;
    g_array_remove_range(kept->runs, old->index, old->count);
    g_array_insert_vals(kept->runs, old->index, runs, count);
    kept->blocks -= old->blocks;
    for (unsigned i = 0; i < count; i++)
        kept->blocks += runs[i].end - runs[i].start;
    return 0;
}

int kept_add(struct kept *kept, uint64_t first, uint64_t last, uint64_t limit)
{
    struct neighbours old = find_neighbours(kept, (struct kept_run){first, last + 1});
    if (kept->blocks - old.blocks + (old.hull.end - old.hull.start) > limit)
        return -EDQUOT;
    return replace(kept, &old, &old.hull, 1);
}

int kept_remove(struct kept *kept, uint64_t first, uint64_t last)
{
    struct neighbours old = find_neighbours(kept, (struct kept_run){first, last + 1});
    struct kept_run rest[2];
    unsigned count = 0;
    if (old.hull.start < first)
        rest[count++] = (struct kept_run){old.hull.start, first};
    if (old.hull.end > last + 1)
        rest[count++] = (struct kept_run){last + 1, old.hull.end};
    return replace(kept, &old, rest, count);
}
