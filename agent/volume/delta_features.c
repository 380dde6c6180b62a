#include "agent/volume/delta_features.h"

#include <glib.h>

static void describe_copies(const struct options *options, struct stats *stats, const char *idle)
{
    if (options->diff && options->dedup)
        feature_set(&stats->features.dedup, FEATURE_ON, "%s",
                    idle ?: "copies travel as references");
    else
        feature_set(&stats->features.dedup, FEATURE_OFF, options->dedup ? "diff=off" : "dedup=off");
    if (options_fingerprint_bytes(options) == 0)
        feature_set(&stats->features.fingerprints, FEATURE_OFF, "%s",
                    !options->diff       ? "diff=off"
                    : options->read_only ? "they are of no use with ro"
                                         : "mailbox=off");
}

static void start_classes(struct delta_features *features, dev_t device)
{
    struct feature *feature = &features->stats->features.classes;
    struct error error;
    if (!features->options->bpf)
        feature_set(feature, FEATURE_OFF, "bpf=off");
    else if (class_watch_start(device, &features->classes, &error) < 0)
        feature_set(feature, FEATURE_OFF, "%s; the cache goes by recency", error.text);
    else
        feature_set(feature, FEATURE_ON, "metadata and small files stay cached longest");
}

static void describe_classes(struct delta_features *features, bool inspecting)
{
    if (features->options->bpf && !inspecting) {
        feature_set(&features->stats->features.classes, FEATURE_OFF,
                    "no file system is mounted by BASS");
        return;
    }
    start_classes(features, 0); /* no device has this number */
    g_clear_pointer(&features->classes, class_watch_stop);
}

static const char *why_idle(const struct stats *stats)
{
    char ignored[FEATURE_REASON_SIZE];
    bool useless = feature_get(&stats->features.mailbox, ignored) == FEATURE_OFF;
    return useless ? "idle without a mailbox" : NULL;
}

/* Both need a mailbox, but stand ready in case one appears. */
void delta_features_follow_mailbox(struct delta_features *features)
{
    const struct options *options = features->options;
    struct stats *stats = features->stats;
    if (options_why_no_mailbox(options))
        return;
    feature_set(&stats->features.compress, options->compress ? FEATURE_ON : FEATURE_OFF, "%s",
                options->compress ? why_idle(stats) ?: "LZ4" : "compress=off");
    describe_copies(options, stats, why_idle(stats));
}

void delta_features_describe(struct delta_features *features, bool inspecting)
{
    const struct options *options = features->options;
    struct stats *stats = features->stats;
    feature_set(&stats->features.diff, options->diff ? FEATURE_ON : FEATURE_OFF, "%s",
                options->diff ? "against the block cache and zeros" : "diff=off");
    delta_features_follow_mailbox(features);
    describe_classes(features, inspecting);
    if (options_why_no_mailbox(options))
        return;

    struct error error;
    if (!options->bpf)
        feature_set(&stats->features.bpf, FEATURE_OFF, "bpf=off");
    else if (options_why_no_batches(options))
        feature_set(&stats->features.bpf, FEATURE_OFF, "hints are of no use with %s",
                    options_why_no_batches(options));
    else if (!inspecting)
        feature_set(&stats->features.bpf, FEATURE_OFF, "no file system is mounted by BASS");
    else if (hints_check(&error) < 0)
        feature_set(&stats->features.bpf, FEATURE_OFF, "%s", error.text);
    else
        feature_set(&stats->features.bpf, FEATURE_ON, "%s", why_idle(stats) ?: "available");
}

static void start_hints(struct delta_features *features, const struct binding *binding)
{
    const struct options *options = features->options;
    if (!options->bpf || options_why_no_batches(options) || features->hints)
        return;
    struct feature *bpf = &features->stats->features.bpf;
    struct error error;
    if (binding->start_offset % HINT_PAGE_SIZE != 0)
        feature_set(bpf, FEATURE_OFF, "the partition is not aligned to 4 KiB");
    else if (hints_start(binding->loop_device, &features->hints, &error) < 0)
        feature_set(bpf, FEATURE_OFF, "%s", error.text);
    else
        feature_set(bpf, FEATURE_ON, "logging dirty bytes");
}

void delta_features_start(struct delta_features *features, const struct binding *binding)
{
    features->start_offset = binding->start_offset;
    start_hints(features, binding);
    if (!features->classes)
        start_classes(features, binding->loop_device);
}

struct block_origin delta_features_look(void *context, uint64_t offset)
{
    const struct delta_features *features = context;
    return features->classes ? class_watch_look(features->classes, offset - features->start_offset)
                             : (struct block_origin){0};
}

bool delta_features_take_hint(void *context, uint64_t offset, struct hint *hint)
{
    const struct delta_features *features = context;
    return features->hints && hints_take(features->hints, offset - features->start_offset, hint);
}
