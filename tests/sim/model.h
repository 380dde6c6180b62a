/* What each byte of the LUN may be, by what the volume has been asked and has answered. */
#pragma once

#include "common/extent.h"
#include "tests/sim/world.h"

/* A write, a patch or a discard. Where several overlap, the later one wins. */
struct change {
    struct extent extent;
    uint64_t owner;   /* of a patch; otherwise 0 */
    bool is_in_doubt; /* the volume has not promised to store it */
    uint64_t doubted_until_us;
};

/* An image, but for the bytes that a change in doubt has left open. */
struct image {
    uint8_t bytes[LUN_SIZE];
    bool is_open[LUN_SIZE];
};

/* No change from number `ordered` on may be on the disk without all before number `covered`. */
struct barrier {
    unsigned covered, ordered;
};

struct model {
    GPtrArray *changes;
    GArray *barriers;          /* that cover more than is acknowledged */
    struct image latest;       /* after all of them */
    struct image acknowledged; /* after those that a flush has covered */
    unsigned acknowledged_count;
};

void model_init(struct model *model, const uint8_t *content);
void model_clear(struct model *model);

/* Copies the data. Returns the change's number. */
unsigned model_add(struct model *model, struct change change);

void model_set_doubt(struct model *model, unsigned number, bool is_in_doubt);

/* The volume has given up some patches of this file. */
void model_lose_patches(struct model *model, uint64_t owner);

/* A flush has covered this many changes. */
void model_acknowledge(struct model *model, unsigned count);

/* A barrier that was asked for after this many changes has been answered. */
void model_add_barrier(struct model *model, unsigned count);

/*
 * Each acknowledged byte is there, unless it has become one that was written later. So is each byte
 * before a barrier, if any byte after it is.
 */
void model_check_crash_state(const struct model *model, const uint8_t *image);

/* A read gives what the first `count` changes made, or what was written while it was under way. */
void model_check_read(const struct model *model, const struct extent *read, unsigned count,
                      uint64_t since_us);
