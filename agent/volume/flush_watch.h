/* eBPF's verdict on each flush of the loop device: whether it only orders writes. */
#pragma once

#include <sys/types.h>

#include "agent/config/options.h"
#include "agent/volume/channel.h"
#include "common/stats.h"

/* One thread owns it. Where a call returns false, it has said why in the feature. */
struct flush_watch {
    const struct options *options;
    struct feature *barriers;
    struct flushes_bpf *programs; /* NULL until it has started */
};

/* Before the start. With `inspecting`, returns whether a start would work. */
bool flush_watch_describe(struct flush_watch *watch, bool inspecting);

bool flush_watch_start(struct flush_watch *watch, const struct binding *binding);

/* Call it for every flush of the device. It makes no system call; without a verdict, it is false.
 */
bool flush_watch_take_verdict(struct flush_watch *watch);
