/* The disk under the cache: any transfer can overtake another, and each block takes its own time.
 */
#pragma once

#include "agent/volume/cache_disk.h"
#include "tests/sim/world.h"

#define LOCAL_DISK_SLOTS 48
#define LOCAL_DISK_BUFFERS 32

/* The fields without a comment of their own are for the faults to set. */
struct local_disk {
    struct cache_disk disk; /* first, so that it leads here */
    uint32_t max_delay_us;
    uint64_t hung_until_us;
    unsigned transfers_to_fail, writes_to_lose;
    bool was_damaged; /* only then may the cache complain */

    /* The disk's own. */
    GQueue flights;
    uint8_t slots[LOCAL_DISK_SLOTS][BLOCK], buffers[LOCAL_DISK_BUFFERS][BLOCK];
};

void local_disk_init(struct local_disk *local);
void local_disk_clear(struct local_disk *local);

/* Carries out what is due by now. */
void local_disk_advance(struct local_disk *local);
uint64_t local_disk_next_us(const struct local_disk *local);

/* Flips a bit, or puts one block in another's place. */
void local_disk_damage(struct local_disk *local);
