/* The blocks that were named with `bassctl cache keep`, whether they are cached now or not. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_KEPT_RUNS 65536

/* Of block numbers. A restart passes these as they are. */
struct kept_run {
    uint64_t start, end;
};

struct kept {
    GArray *runs; /* ascending, and apart */
    uint64_t blocks;
};

void kept_init(struct kept *kept);
void kept_clear(struct kept *kept);

bool kept_contains(const struct kept *kept, uint64_t number);

/* Fails with -EDQUOT if that makes more than `limit` blocks, and with -E2BIG for too many runs. */
int kept_add(struct kept *kept, uint64_t first, uint64_t last, uint64_t limit);

/* Fails with -E2BIG if it would cut a run in two, and there are too many. */
int kept_remove(struct kept *kept, uint64_t first, uint64_t last);
