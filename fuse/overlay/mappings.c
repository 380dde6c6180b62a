#include "fuse/overlay/mappings.h"

#include <signal.h>
#include <unistd.h>

#include "common/util.h"
#include "fuse/overlay/mounts.h"

/* Each keeps a worker waiting for what other workers must answer, so most of those stay free. */
#define MAX_COLLECTORS 64

struct errand {
    const struct overlay *overlay;
    bool collected;
};

void mappings_init(struct overlay *overlay)
{
    sem_init(&overlay->collector_places, 0, MAX_COLLECTORS);
}

/*
 * This thread uses our own mount, so it gives up its share in /dev/fuse first. Otherwise, if the
 * process were killed, it would keep the connection alive while waiting for an answer from it.
 * It writes back the whole mount, because opening the one file would break a lease on that.
 */
static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        return NULL;
    AUTO_CLOSE int root = mounts_open_visible(errand->overlay);
    errand->collected = root >= 0 && syncfs(root) == 0;
    return NULL;
}

bool mappings_collect(struct overlay *overlay, const struct node *node)
{
    if (node->mappable_opens == 0)
        return true;
    if (sem_trywait(&overlay->collector_places) < 0)
        return false;
    struct errand errand = {.overlay = overlay};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_errand, &errand) == 0)
        pthread_join(thread, NULL);
    sem_post(&overlay->collector_places);
    return errand.collected;
}

bool mappings_is_collector(pid_t thread)
{
    return thread > 0 && tgkill(getpid(), thread, 0) == 0;
}

void mappings_stop(struct overlay *overlay)
{
    for (int taken = 0; taken < MAX_COLLECTORS;)
        taken += sem_wait(&overlay->collector_places) == 0;
}
