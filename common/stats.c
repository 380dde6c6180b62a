#include "common/stats.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#include "common/text.h"

struct stats *stats_new(void)
{
    void *memory =
        mmap(NULL, sizeof(struct stats), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void stats_free(struct stats *stats)
{
    if (stats)
        munmap(stats, sizeof *stats);
}

void latency_record(struct latency *latency, uint64_t duration_us)
{
    unsigned bucket = 0;
    while (bucket < LATENCY_BUCKETS - 1 && duration_us > UINT64_C(1) << bucket)
        bucket++;
    stats_add(&latency->buckets[bucket], 1);
    stats_add(&latency->total_us, duration_us);
}

void feature_set(struct feature *feature, enum feature_state state, const char *format, ...)
{
    char raw[FEATURE_REASON_SIZE], reason[FEATURE_REASON_SIZE] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_make_printable(reason, sizeof reason, raw);

    feature->version++;
    feature->state = state;
    for (size_t i = 0; i < sizeof reason; i++)
        feature->reason[i] = reason[i];
    feature->version++;
}

enum feature_state feature_get(const struct feature *feature, char reason[FEATURE_REASON_SIZE])
{
    /* The tries are bounded because the writer may have been killed in mid-change. */
    for (int tries = 100;; tries--) {
        unsigned version = feature->version;
        enum feature_state state = feature->state;
        for (size_t i = 0; i < FEATURE_REASON_SIZE; i++)
            reason[i] = feature->reason[i];
        if (tries == 0 || (version % 2 == 0 && version == feature->version))
            return state;
        sched_yield();
    }
}
