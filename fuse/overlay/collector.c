#include "fuse/overlay/collector.h"

#include <errno.h>
#include <inttypes.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"
#include "fuse/connection.h"

/* Each waits for what other workers must answer, so most of those have to stay free. */
#define MAX_WAITING_WORKERS (WORKERS_MAX_THREADS / 16)

/* The kernel's file handles for FUSE: the high and low halves of the ID, then the generation. */
#define FILEID_INO64_GEN 0x81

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

struct node_list {
    const struct visible_mount *visible;
    const fuse_ino_t *ids;
    size_t count;
    uint32_t generation;
};

/* By handle, which a rename does not change. */
static int write_back_node(int root_fd, fuse_ino_t id, uint32_t generation)
{
    const uint32_t words[] = {id >> 32, (uint32_t)id, generation};
    union {
        struct file_handle handle;
        char bytes[sizeof(struct file_handle) + sizeof words];
    } space = {.handle = {.handle_bytes = sizeof words, .handle_type = FILEID_INO64_GEN}};
    memcpy(space.bytes + sizeof space.handle, words, sizeof words);
    AUTO_CLOSE int fd = open_by_handle_at(root_fd, &space.handle, O_RDONLY | O_CLOEXEC);
    /* The kernel writes a file back before it forgets it. */
    if (fd < 0)
        return errno == ESTALE ? 0 : -errno;
    return fsync(fd) < 0 ? -errno : 0;
}

static int write_back_nodes(void *argument)
{
    const struct node_list *list = argument;
    AUTO_CLOSE int root_fd = visible_mount_open_root(list->visible);
    if (root_fd < 0)
        return -OVERLAY_MOUNT_IS_HIDDEN;
    int result = 0;
    for (size_t i = 0; i < list->count; i++) {
        int status = write_back_node(root_fd, list->ids[i], list->generation);
        result = result ?: status;
    }
    return result;
}

int collector_collect_each(struct collector *collector, const fuse_ino_t *ids, size_t count,
                           uint32_t generation)
{
    struct node_list list = {collector->visible, ids, count, generation};
    int result = connection_run_apart(write_back_nodes, &list);
    log_debug("overlay: collected the stores of %zu files, with result %d", count, result);
    return result;
}

bool collector_collect_for(struct collector *collector, struct workers *workers,
                           const struct node *node)
{
    if (node->mappable_opens == 0)
        return true;
    if (sem_trywait(&collector->places) < 0) {
        log_debug("overlay: node %" PRIu64 " goes without its stores, as too many wait", node->id);
        return false;
    }
    /* The request keeps the mount, so this gives up no last reference. */
    workers_begin_awaiting_requests(workers);
    int result = collector_collect(collector);
    workers_end_awaiting_requests(workers);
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
