#include "fuse/overlay/mappings.h"

#include <unistd.h>

#include "common/util.h"

/* The kernel's file handle for a FUSE inode (FILEID_INO64_GEN). */
#define HANDLE_TYPE 0x81

struct upper_handle {
    uint32_t size;
    int type;
    uint32_t id_high, id_low, generation;
};

struct errand {
    const char *mountpoint;
    struct upper_handle file;
};

/*
 * This thread uses our own mount, so it gives up its share in /dev/fuse first. Otherwise, if the
 * process were killed, it would keep the connection alive while waiting for an answer from it.
 */
static void *run_errand(void *argument)
{
    struct errand *errand = argument;
    if (close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE) < 0)
        return NULL;
    AUTO_CLOSE int root = open(errand->mountpoint, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int fd = root < 0 ? -1 : open_by_handle_at(root, (void *)&errand->file, O_RDONLY);
    if (fd >= 0)
        sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT);
    return NULL;
}

void mappings_collect(struct overlay *overlay, const struct node *node)
{
    if (node->mappable_opens == 0)
        return;
    uint64_t id = node_id(node);
    struct errand errand = {
        overlay->config.options->mountpoint,
        {3 * sizeof(uint32_t), HANDLE_TYPE, id >> 32, id, node->generation},
    };
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_errand, &errand) == 0)
        pthread_join(thread, NULL);
}
