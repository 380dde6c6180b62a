#include "fuse/overlay/outside.h"

#include <errno.h>
#include <inttypes.h>

#include "agent/files/lower.h"
#include "common/log.h"
#include "fuse/overlay/attributes.h"

/* Only ever compared, so it may wrap. */
static uint64_t mtime_ns_of(const struct stat *status)
{
    return (uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec;
}

void outside_note_known(const struct overlay *overlay, struct node *node, const struct stat *status)
{
    if (!overlay->scoped)
        return;
    node->known_size = status->st_size;
    node->known_mtime_ns = mtime_ns_of(status);
    node->is_known = true;
}

void outside_note_written(const struct overlay *overlay, struct node *node)
{
    struct stat status;
    if (overlay->scoped && node_stat(node, &status) == 0)
        outside_note_known(overlay, node, &status);
}

/* Called with the node's lock. */
static int compare_with_known(struct overlay *overlay, struct node *node)
{
    struct stat status;
    if (node->opens > 0 || node->may_be_shared || node_stat(node, &status) < 0)
        return 0;
    bool resized = status.st_size != node->known_size;
    if (!resized && mtime_ns_of(&status) == node->known_mtime_ns)
        return 0;
    log_debug("overlay: node %" PRIu64 " has changed outside", node->id);
    outside_note_known(overlay, node, &status);
    node->may_be_shared = true;
    attributes_invalidate(overlay, node);
    return resized ? -ESTALE : 0;
}

int outside_check(struct overlay *overlay, struct node *node)
{
    if (!overlay->scoped)
        return 0;
    node_lock(node);
    int result = compare_with_known(overlay, node);
    pthread_mutex_unlock(&node->lock);
    return result;
}

const char *outside_find_sharing(struct overlay *overlay, struct node *node)
{
    struct stat status;
    if (!overlay->scoped || node_stat(node, &status) < 0)
        return NULL;
    if (node->opens == 0) {
        bool was_shared = node->may_be_shared;
        node->may_be_shared = status.st_nlink > 1 || !lower_is_only_user(node->fd);
        if (was_shared)
            outside_note_known(overlay, node, &status);
        else if (node->may_be_shared)
            attributes_invalidate(overlay, node);
    }
    if (!node->may_be_shared)
        return NULL;
    return status.st_nlink > 1 ? "has several links, and one may lie outside of the overlay"
                               : "still mapped, or open outside of this mount";
}
