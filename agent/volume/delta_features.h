/* The volume's optional means of making writes small: what `status` says of them, and eBPF's start.
 */
#pragma once

#include "agent/config/options.h"
#include "agent/volume/channel.h"
#include "agent/volume/hints.h"
#include "common/stats.h"

struct delta_features {
    const struct options *options;
    struct stats *stats;

    struct hints *hints;   /* NULL while eBPF is off */
    uint64_t start_offset; /* of the device that it watches, in the LUN */
};

/* Sets the features diff, compress and bpf. Call it once the mailbox's is set. */
void delta_features_describe(const struct delta_features *features, bool inspecting);

/* Starts logging dirty bytes, if that is wanted and can be done. */
void delta_features_start_hints(struct delta_features *features, const struct binding *binding);

/* For struct hint_source, with the features as its context. */
bool delta_features_take_hint(void *context, uint64_t offset, struct hint *hint);
