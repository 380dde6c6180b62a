#include "agent/volume/delta_features.h"

void delta_features_describe(const struct delta_features *features, bool inspecting)
{
    const struct options *options = features->options;
    struct stats *stats = features->stats;
    feature_set(&stats->features.diff, options->diff ? FEATURE_ON : FEATURE_OFF, "%s",
                options->diff ? "against the block cache and zeros" : "diff=off");

    /* Both need a mailbox, but stand ready in case one appears. */
    char ignored[FEATURE_REASON_SIZE];
    bool useless = feature_get(&stats->features.mailbox, ignored) == FEATURE_OFF;
    const char *idle = useless ? "idle without a mailbox" : NULL;
    feature_set(&stats->features.compress, options->compress ? FEATURE_ON : FEATURE_OFF, "%s",
                options->compress ? idle ?: "LZ4" : "compress=off");

    struct error error;
    if (!options->bpf)
        feature_set(&stats->features.bpf, FEATURE_OFF, "bpf=off");
    else if (options->mailbox == MAILBOX_OFF || options->read_only)
        feature_set(&stats->features.bpf, FEATURE_OFF, "hints are of no use with %s",
                    options->read_only ? "ro" : "mailbox=off");
    else if (!inspecting)
        feature_set(&stats->features.bpf, FEATURE_OFF, "no file system is mounted by BASS");
    else if (hints_check(&error) < 0)
        feature_set(&stats->features.bpf, FEATURE_OFF, "%s", error.text);
    else
        feature_set(&stats->features.bpf, FEATURE_ON, "%s", idle ?: "available");
}

void delta_features_start_hints(struct delta_features *features, const struct binding *binding)
{
    const struct options *options = features->options;
    if (!options->bpf || options->mailbox == MAILBOX_OFF || options->read_only || features->hints)
        return;
    struct feature *bpf = &features->stats->features.bpf;
    struct error error;
    features->start_offset = binding->start_offset;
    if (binding->start_offset % HINT_PAGE_SIZE != 0)
        feature_set(bpf, FEATURE_OFF, "the partition is not aligned to 4 KiB");
    else if (hints_start(binding->loop_device, &features->hints, &error) < 0)
        feature_set(bpf, FEATURE_OFF, "%s", error.text);
    else
        feature_set(bpf, FEATURE_ON, "logging dirty bytes");
}

bool delta_features_take_hint(void *context, uint64_t offset, struct hint *hint)
{
    const struct delta_features *features = context;
    return features->hints && hints_take(features->hints, offset - features->start_offset, hint);
}
