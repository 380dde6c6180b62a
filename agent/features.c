#include "agent/features.h"

#include <glib.h>

static void preset_volume(const struct options *options, struct stats *stats)
{
    if (options->source.kind != SOURCE_DIRECTORY) {
        feature_set(&stats->features.volume, FEATURE_ON, VOLUME_RESPONDS);
        return;
    }
    struct feature *of_volume[] = {
        &stats->features.volume,   &stats->features.target,   &stats->features.reservation,
        &stats->features.mailbox,  &stats->features.bpf,      &stats->features.diff,
        &stats->features.compress, &stats->features.barriers,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(of_volume); i++)
        feature_set(of_volume[i], FEATURE_OFF, "the source is a directory");
}

static void preset_overlay(const struct options *options, bool attach, struct stats *stats)
{
    if (options->overlay) {
        feature_set(&stats->features.overlay, FEATURE_ON, "FUSE");
        return;
    }
    struct feature *of_overlay[] = {
        &stats->features.overlay,
        &stats->features.absorb,
        &stats->features.passthrough,
        &stats->features.patch,
    };
    const char *reason = attach ? "attached as a block device" : "overlay=off";
    for (size_t i = 0; i < G_N_ELEMENTS(of_overlay); i++)
        feature_set(of_overlay[i], FEATURE_OFF, "%s", reason);
    feature_set(&stats->features.syncfs, FEATURE_ON, "nothing is held");
}

void features_preset(const struct options *options, bool attach, struct stats *stats)
{
    preset_volume(options, stats);
    preset_overlay(options, attach, stats);
}
