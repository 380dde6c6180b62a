/* A file system and an overlay above the volume: random requests, and the checks of their answers.
 */
#pragma once

#include "agent/volume/volume.h"
#include "tests/sim/model.h"

struct workload {
    struct volume *volume;
    const struct channel *channel;
    const struct capabilities *lun;
    struct model model;

    /* What the faults of this run excuse. */
    bool writes_may_fail, reads_may_fail, patches_may_be_lost;
    bool whole_blocks_only; /* but for patches, as from ext4 with its usual block size */

    unsigned unanswered, failed;
    uint64_t lost_patches;
    const struct hint *hint; /* for the write that is being submitted */
};

/* For struct hint_source, with the workload as its context. */
bool workload_take_hint(void *context, uint64_t offset, struct hint *hint);

/* For struct class_source. Any answer must do, so it is by the dice. */
struct block_origin workload_look_at_class(void *context, uint64_t offset);

void workload_submit_any(struct workload *workload);
void workload_submit_hot_read(struct workload *workload);
void workload_submit_change(struct workload *workload);
void workload_submit_barrier(struct workload *workload);
void workload_submit_flush(struct workload *workload);

/* Rewrites a block so that its fingerprint and its unkeyed hash stay the same. */
void workload_submit_collision(struct workload *workload);

/* Writes new content to the block that nothing else touches. */
void workload_submit_marker(struct workload *workload);

/* Tells the model of patches that the volume has given up. */
void workload_collect_lost_patches(struct workload *workload);
