#include "agent/handover/counters.h"

typedef void counter_visit(struct parcel *parcel, const char *name, _Atomic uint64_t *counter);

static void visit_one(counter_visit *visit, struct parcel *parcel, const char *name, int index,
                      _Atomic uint64_t *counter)
{
    g_autofree char *key = g_strdup_printf("counter.%s.%d", name, index);
    visit(parcel, key, counter);
}

static void visit_latency(counter_visit *visit, struct parcel *parcel, const char *name,
                          struct latency *latency)
{
    for (int i = 0; i < LATENCY_BUCKETS; i++)
        visit_one(visit, parcel, name, i, &latency->buckets[i]);
    visit_one(visit, parcel, name, -1, &latency->total_us);
}

static void visit_all(counter_visit *visit, struct stats *stats, struct parcel *parcel)
{
#define X(name, help) visit(parcel, "counter." #name, &stats->name);
    STATS_COUNTERS(X)
#undef X
    for (int i = 0; i < CLASS_COUNT; i++) {
#define X(name, help) visit_one(visit, parcel, #name, i, &stats->classes[i].name);
        CLASS_COUNTERS(X)
#undef X
    }
    visit_latency(visit, parcel, "fsync_latency", &stats->fsync_latency);
    visit_latency(visit, parcel, "flush_latency", &stats->flush_latency);
    visit_latency(visit, parcel, "read_latency", &stats->read_latency);
}

static void save(struct parcel *parcel, const char *name, _Atomic uint64_t *counter)
{
    parcel_put_number(parcel, name, *counter);
}

static void restore(struct parcel *parcel, const char *name, _Atomic uint64_t *counter)
{
    if (parcel_has(parcel, name))
        stats_add(counter, parcel_number(parcel, name));
}

void counters_save(struct stats *stats, struct parcel *parcel)
{
    visit_all(save, stats, parcel);
    parcel_put_number(parcel, "thin-warning-us", stats->thin_warning_us);
}

void counters_restore(struct stats *stats, struct parcel *parcel)
{
    visit_all(restore, stats, parcel);
    if (!stats->thin_warning_us)
        stats_set(&stats->thin_warning_us, parcel_number(parcel, "thin-warning-us"));
}
