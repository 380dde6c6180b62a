/* All that the volume knows of the file under its disk cache. Nothing here ever waits. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/extent.h"

#define TRANSFER_MAX_BLOCKS 32
#define MAX_TRANSFERS 512

/* Between neighbouring slots of the file and any buffers. A slot and a buffer hold one block. */
struct slot_transfer {
    enum io_direction direction;
    uint32_t first_slot, count;
    uint16_t buffers[TRANSFER_MAX_BLOCKS];
    int result; /* 0 or a negative errno */
};

struct cache_disk {
    /* Transfers end in any order, or never. At most MAX_TRANSFERS are under way. */
    void (*start)(struct cache_disk *disk, struct slot_transfer *transfer);
    GQueue ended;
    bool is_gone; /* no more will end */

    uint64_t slots;
    uint8_t *buffers;
    uint16_t buffer_count;
};
