#include "agent/features.h"

#include <glib.h>

#include "agent/config/directories.h"

static void set_no_mailbox(struct stats *stats, const char *reason)
{
    struct feature *of_mailbox[] = {
        &stats->features.bpf,   &stats->features.compress,     &stats->features.barriers,
        &stats->features.dedup, &stats->features.fingerprints,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(of_mailbox); i++)
        feature_set(of_mailbox[i], FEATURE_OFF, "%s", reason);
}

static void preset_volume(const struct options *options, struct stats *stats)
{
    if (options_why_no_mailbox(options))
        set_no_mailbox(stats, options_why_no_mailbox(options));
    if (options->source.kind != SOURCE_DIRECTORY) {
        feature_set(&stats->features.volume, FEATURE_ON, VOLUME_RESPONDS);
        return;
    }
    struct feature *of_volume[] = {
        &stats->features.volume,   &stats->features.target,   &stats->features.reservation,
        &stats->features.mailbox,  &stats->features.bpf,      &stats->features.diff,
        &stats->features.compress, &stats->features.barriers, &stats->features.fingerprints,
        &stats->features.dedup,    &stats->features.cache,    &stats->features.classes,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(of_volume); i++)
        feature_set(of_volume[i], FEATURE_OFF, "the source is a directory");
}

void features_set_no_overlay(struct stats *stats, const char *reason)
{
    struct feature *of_overlay[] = {
        &stats->features.overlay,  &stats->features.absorb,      &stats->features.learning,
        &stats->features.prefetch, &stats->features.passthrough, &stats->features.patch,
        &stats->features.ring,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(of_overlay); i++)
        feature_set(of_overlay[i], FEATURE_OFF, "%s", reason);
    feature_set(&stats->features.syncfs, FEATURE_ON, "nothing is held");
}

static void preset_overlay(const struct options *options, bool attach, struct stats *stats)
{
    g_auto(GStrv) directories = overlay_option_directories(options);
    g_autofree char *list = g_strjoinv(", ", directories);
    if (options->overlay)
        feature_set(&stats->features.overlay, FEATURE_ON, "FUSE%s%s", *list ? ", only on " : "",
                    list);
    else
        features_set_no_overlay(stats, attach ? "attached as a block device" : "overlay=off");
}

void features_preset(const struct options *options, bool attach, struct stats *stats)
{
    preset_volume(options, stats);
    preset_overlay(options, attach, stats);
}
