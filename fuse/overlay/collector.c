#include "fuse/overlay/collector.h"

#include <errno.h>
#include <inttypes.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"
#include "fuse/connection.h"
#include "fuse/overlay/workers.h"

/* Each waits for what other workers must answer, so most of those have to stay free. */
#define MAX_WAITING_WORKERS (WORKERS_MAX_THREADS / 16)

struct collector {
    const struct visible_mount *visible;
    sem_t places; /* for waiting workers */
};

struct collector *collector_new(const struct visible_mount *visible)
{
    struct collector *collector = g_new0(struct collector, 1);
    collector->visible = visible;
    sem_init(&collector->places, 0, MAX_WAITING_WORKERS);
    return collector;
}

void collector_free(struct collector *collector)
{
    if (collector)
        sem_destroy(&collector->places);
    g_free(collector);
}

/* The whole mount, because opening the one file would break a lease on it. */
static int write_back_mount(void *argument)
{
    const struct collector *collector = argument;
    AUTO_CLOSE int root_fd = visible_mount_open_root(collector->visible);
    if (root_fd < 0)
        return -OVERLAY_MOUNT_IS_HIDDEN;
    return syncfs(root_fd) < 0 ? -errno : 0;
}

int collector_collect(struct collector *collector)
{
    int result = connection_run_apart(write_back_mount, collector);
    log_debug("overlay: collected the stores to mappings, with result %d", result);
    return result;
}

bool collector_collect_for(struct collector *collector, const struct node *node)
{
    if (node->mappable_opens == 0)
        return true;
    if (sem_trywait(&collector->places) < 0) {
        log_debug("overlay: node %" PRIu64 " goes without its stores, as too many wait", node->id);
        return false;
    }
    /* The request keeps the mount, so this gives up no last reference. */
    int result = collector_collect(collector);
    sem_post(&collector->places);
    return result == 0;
}

/* No other thread of this process syncs the visible mount. */
bool collector_owns_thread(pid_t thread)
{
    return thread > 0 && tgkill(getpid(), thread, 0) == 0;
}

void collector_stop(struct collector *collector)
{
    for (int taken = 0; taken < MAX_WAITING_WORKERS;)
        taken += sem_wait(&collector->places) == 0;
}
