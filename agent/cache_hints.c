#include "agent/cache_hints.h"

#include <pthread.h>
#include <stdatomic.h>

/* Each call waits for the target, so small files would otherwise take a round trip each. */
#define FETCHES_AT_ONCE 16

struct fetching {
    struct volume_client *volume;
    const struct device_extent *extents;
    size_t count;
    atomic_size_t next;
    atomic_int failure;
};

static void *fetch(void *argument)
{
    struct fetching *fetching = argument;
    for (size_t i; !fetching->failure && (i = fetching->next++) < fetching->count;) {
        const struct device_extent *extent = &fetching->extents[i];
        int result = volume_keep(fetching->volume, extent->offset, extent->length);
        if (result < 0)
            fetching->failure = result;
    }
    return NULL;
}

int cache_hints_keep(struct volume_client *volume, const struct request_extents *extents)
{
    struct fetching fetching = {
        .volume = volume, .extents = extents->items, .count = extents->count};
    /* This thread is one of them, and does the share of any that cannot be started. */
    pthread_t threads[FETCHES_AT_ONCE - 1];
    size_t started = 0;
    while (started + 1 < MIN(extents->count, FETCHES_AT_ONCE) &&
           pthread_create(&threads[started], NULL, fetch, &fetching) == 0)
        started++;
    fetch(&fetching);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return fetching.failure;
}

int cache_hints_drop(struct volume_client *volume, const struct request_extents *extents)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < extents->count; i++)
        result = volume_drop(volume, extents->items[i].offset, extents->items[i].length);
    return result;
}
