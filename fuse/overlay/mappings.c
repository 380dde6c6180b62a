#include "fuse/overlay/mappings.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "common/util.h"

struct errand {
    const char *mountpoint;
    int result;
};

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
    AUTO_CLOSE int root = open(errand->mountpoint, O_RDONLY | O_DIRECTORY);
    if (root >= 0 && syncfs(root) < 0)
        errand->result = -errno;
    return NULL;
}

void mappings_collect(struct overlay *overlay, const struct node *node)
{
    struct errand errand = {.mountpoint = overlay->config.options->mountpoint};
    pthread_t thread;
    if (node->mappable_opens == 0 || pthread_create(&thread, NULL, run_errand, &errand) != 0)
        return;
    pthread_join(thread, NULL);
    /* The kernel tells only one syncfs of a failed writeback, and the next flush must know. */
    if (errand.result < 0)
        flusher_note_error(overlay->flusher, errand.result);
}

bool mappings_is_collector(pid_t thread)
{
    return thread > 0 && tgkill(getpid(), thread, 0) == 0;
}
