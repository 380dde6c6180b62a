/* The volume's optional means of saving bytes: what `status` says of them, and eBPF's start. */
#pragma once

#include "agent/config/options.h"
#include "agent/volume/channel.h"
#include "agent/volume/class_watch.h"
#include "agent/volume/hints.h"
#include "common/stats.h"

struct delta_features {
    const struct options *options;
    struct stats *stats;

    /* NULL while eBPF is off. */
    struct hints *hints;
    struct class_watch *classes;
    uint64_t start_offset; /* of the device that they watch, in the LUN */
};

/* Sets the features that the volume does not. Call it once the mailbox's is set. */
void delta_features_describe(struct delta_features *features, bool inspecting);

/* For a mailbox that is found later than that. */
void delta_features_follow_mailbox(struct delta_features *features);

/* Starts logging dirty bytes and telling classes, as far as that is wanted and can be done. */
void delta_features_start(struct delta_features *features, const struct binding *binding);

/* For struct hint_source and struct class_source, with the features as their context. */
bool delta_features_take_hint(void *context, uint64_t offset, struct hint *hint);
struct block_origin delta_features_look(void *context, uint64_t offset);
