#include "agent/cache_hints.h"

#include <pthread.h>
#include <stdatomic.h>

/* Each call waits for the target, so scattered small files would otherwise take a round trip each.
 */
#define FETCHES_AT_ONCE 16

/* A call waits until the cache's disk has room for this much, but knows of no other call. */
#define DISK_BYTES_AT_ONCE (32 * KIB)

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

static int keep_together(struct volume_client *volume, const struct device_extent *extents,
                         size_t count)
{
    struct fetching fetching = {.volume = volume, .extents = extents, .count = count};
    /* This thread is one of them, and does the share of any that cannot be started. */
    pthread_t threads[FETCHES_AT_ONCE - 1];
    size_t started = 0;
    while (started + 1 < MIN(count, FETCHES_AT_ONCE) &&
           pthread_create(&threads[started], NULL, fetch, &fetching) == 0)
        started++;
    fetch(&fetching);
    while (started > 0)
        pthread_join(threads[--started], NULL);
    return fetching.failure;
}

int cache_hints_keep(struct volume_client *volume, const struct request_extents *extents,
                     bool has_disk)
{
    uint64_t most_bytes = has_disk ? DISK_BYTES_AT_ONCE : UINT64_MAX;
    int result = 0;
    for (size_t first = 0, end = 0; result == 0 && first < extents->count; first = end) {
        uint64_t bytes = extents->items[end++].length;
        while (end < extents->count && (bytes += extents->items[end].length) <= most_bytes)
            end++;
        result = keep_together(volume, &extents->items[first], end - first);
    }
    return result;
}

int cache_hints_drop(struct volume_client *volume, const struct request_extents *extents)
{
    int result = 0;
    for (size_t i = 0; result == 0 && i < extents->count; i++)
        result = volume_drop(volume, extents->items[i].offset, extents->items[i].length);
    return result;
}
