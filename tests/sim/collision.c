#include "tests/sim/collision.h"

#include <string.h>

#include "tests/colliding_prefix.h"

#include "agent/volume/fingerprints.h"

static_assert(COLLIDING_PREFIX_SIZE == PART_SIZE, "a prefix is one part");

/* By the birthday bound, some thousand tries are enough. */
static void find_pair(uint8_t pair[2][PART_SIZE])
{
    struct fingerprints prints;
    fingerprints_init(&prints, 0, CACHE_SEED);
    g_autoptr(GHashTable) variants = g_hash_table_new(NULL, NULL);
    for (uint32_t variant = 1;; variant++) {
        fill_colliding_prefix(pair[0], variant);
        void *print = GUINT_TO_POINTER(fingerprints_of_part(&prints, pair[0]));
        uint32_t earlier = GPOINTER_TO_UINT(g_hash_table_lookup(variants, print));
        if (earlier) {
            fill_colliding_prefix(pair[1], earlier);
            return;
        }
        g_hash_table_insert(variants, print, GUINT_TO_POINTER(variant));
    }
}

void collision_swap(uint8_t *block)
{
    static uint8_t pair[2][PART_SIZE];
    if (memcmp(pair[0], pair[1], PART_SIZE) == 0)
        find_pair(pair);
    memcpy(block, pair[memcmp(block, pair[0], PART_SIZE) == 0], PART_SIZE);
}
