#include "agent/volume/fetches.h"

#define PATIENCE_US US_PER_SECOND

void fetches_submit(struct fetches *fetches, const struct request *request)
{
    requests_add(&fetches->waiting, request);
}

static uint64_t bytes_under_way(const struct reads *reads)
{
    uint64_t bytes = 0;
    for (const GList *link = reads->waiting.head; link; link = link->next) {
        const struct request *request = link->data;
        bytes += request->kind == REQUEST_FETCH ? request->length : 0;
    }
    return bytes;
}

void fetches_release(struct fetches *fetches, uint64_t now, uint64_t *deadline_us)
{
    for (struct request *first; (first = requests_first(&fetches->waiting)); g_free(first)) {
        if (bytes_under_way(fetches->reads) + first->length > disk_cache_room(fetches->disk) &&
            now < first->arrived_us + PATIENCE_US) {
            *deadline_us = MIN(*deadline_us, first->arrived_us + PATIENCE_US);
            return;
        }
        g_queue_unlink(&fetches->waiting, &first->link);
        first->arrived_us = now;
        reads_submit(fetches->reads, first);
    }
}
