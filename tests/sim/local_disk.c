#include "tests/sim/local_disk.h"

#include <errno.h>
#include <string.h>

struct local_flight {
    struct slot_transfer *transfer;
    uint32_t done;
    uint64_t due_us;
};

static uint64_t after_delay(const struct local_disk *local)
{
    return world_now_us + random_scale(local->max_delay_us);
}

static void start(struct cache_disk *disk, struct slot_transfer *transfer)
{
    struct local_disk *local = (struct local_disk *)disk;
    struct local_flight flight = {transfer, 0, after_delay(local)};
    transfer->result = 0;
    g_queue_push_tail(&local->flights, g_memdup2(&flight, sizeof flight));
}

void local_disk_init(struct local_disk *local)
{
    local->disk = (struct cache_disk){.start = start,
                                      .slots = 16 * (1 + random_below(LOCAL_DISK_SLOTS / 16)),
                                      .buffers = *local->buffers,
                                      .buffer_count = LOCAL_DISK_BUFFERS >> random_below(3)};
    local->max_delay_us = 50 << random_below(9);
}

void local_disk_clear(struct local_disk *local)
{
    g_queue_clear_full(&local->flights, g_free);
    g_queue_clear(&local->disk.ended);
}

static void move_block(struct local_disk *local, struct slot_transfer *transfer, uint32_t index)
{
    uint8_t *slot = local->slots[transfer->first_slot + index];
    uint8_t *buffer = local->buffers[transfer->buffers[index]];
    if (local->transfers_to_fail > 0) {
        local->transfers_to_fail--;
        transfer->result = one_in(2) ? -EIO : -ENOSPC;
    } else if (transfer->direction == IO_READ) {
        memcpy(buffer, slot, BLOCK);
    } else if (local->writes_to_lose > 0) {
        local->writes_to_lose--;
    } else {
        memcpy(slot, buffer, BLOCK);
    }
}

void local_disk_advance(struct local_disk *local)
{
    for (GList *link = local->flights.head, *next; link; link = next) {
        next = link->next;
        struct local_flight *flight = link->data;
        if (world_now_us < MAX(flight->due_us, local->hung_until_us))
            continue;
        move_block(local, flight->transfer, flight->done++);
        flight->due_us = after_delay(local);
        if (flight->done < flight->transfer->count && flight->transfer->result == 0)
            continue;
        g_queue_push_tail(&local->disk.ended, flight->transfer);
        g_queue_delete_link(&local->flights, link);
        g_free(flight);
    }
}

uint64_t local_disk_next_us(const struct local_disk *local)
{
    uint64_t next_us = UINT64_MAX;
    for (const GList *link = local->flights.head; link; link = link->next)
        next_us = MIN(next_us, ((const struct local_flight *)link->data)->due_us);
    return MAX(next_us, local->hung_until_us);
}

void local_disk_damage(struct local_disk *local)
{
    uint8_t *slot = local->slots[random_below(LOCAL_DISK_SLOTS)];
    if (one_in(2))
        slot[random_below(BLOCK)] ^= 1;
    else
        memmove(slot, local->slots[random_below(LOCAL_DISK_SLOTS)], BLOCK);
}
