#include "fuse/overlay/fast_paths.h"

#include <glib.h>

#include "agent/files/lower.h"
#include "fuse/overlay/callers.h"

static const char *why_no_absorb(const struct options *options)
{
    if (options->absorb == ABSORB_NEVER)
        return "absorb=never";
    return options->read_only ? "the mount is read-only" : NULL;
}

const char *fast_paths_why_no_rings(const struct options *options)
{
    const char *no_proc =
        callers_are_in_proc() ? NULL : "/proc is not that of bassd's PID namespace";
    return why_no_absorb(options) ?: no_proc;
}

void fast_paths_report(const struct options *options, struct stats *stats,
                       const struct kernel *kernel, bool on_block_device)
{
    const char *no_absorb = why_no_absorb(options);
    const char *no_patch = no_absorb;
    if (!no_patch && options->source.kind == SOURCE_DIRECTORY)
        no_patch = "the source is a directory, so held writes go as sectors";
    if (!no_patch && !lower_residency_is_exact())
        no_patch =
            options_have_scope(options)
                ? "no cachestat (it came with Linux 6.5), so held writes go through the page cache"
                : "no cachestat (it came with Linux 6.5), so held writes go as sectors";
    const char *no_syncfs = NULL;
    if (!kernel->forwards_syncfs)
        no_syncfs = "kernels before Linux 6.18 do not forward sync and syncfs; use bassctl flush";
    else if (!on_block_device)
        no_syncfs = "no loop device to mount as fuseblk; use bassctl flush";

    const struct {
        struct feature *feature;
        const char *why_off, *when_on;
    } features[] = {
        {&stats->features.absorb, no_absorb, "partial writes to cold files do not wait"},
        {&stats->features.passthrough, kernel->no_passthrough, "the kernel serves cached files"},
        {&stats->features.ring, fast_paths_why_no_rings(options),
         "under bassctl run, small overwrites need no request"},
        {&stats->features.patch, no_patch, "held bytes go to the volume as they are"},
        {&stats->features.syncfs, no_syncfs,
         options_have_scope(options) ? "sync drains the mount, and syncfs in an overlaid directory"
                                     : "sync and syncfs drain the mount"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(features); i++)
        feature_set(features[i].feature, features[i].why_off ? FEATURE_OFF : FEATURE_ON, "%s",
                    features[i].why_off ?: features[i].when_on);
}
