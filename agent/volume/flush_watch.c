#include "agent/volume/flush_watch.h"

#include <errno.h>
#include <glib.h>

#include "common/tracing.h"

#include "bpf/flushes.skel.h"

static bool is_wanted(const struct flush_watch *watch)
{
    const struct options *options = watch->options;
    if (options_why_no_mailbox(options))
        return false;
    if (!options->barriers)
        feature_set(watch->barriers, FEATURE_OFF, "barriers=off");
    else if (!options->bpf)
        feature_set(watch->barriers, FEATURE_OFF, "bpf=off");
    else if (options_why_no_batches(options))
        feature_set(watch->barriers, FEATURE_OFF, "they are of no use with %s",
                    options_why_no_batches(options));
    else
        return true;
    return false;
}

static int start_programs(struct flushes_bpf **programs, dev_t device, struct error *error)
{
    int result = tracing_prepare(error);
    if (result < 0)
        return result;
    *programs = flushes_bpf__open();
    if (!*programs)
        return fail_errno(error, "cannot open the eBPF programs");
    (*programs)->rodata->watched_device = tracing_device_number(device);
    result = tracing_start((*programs)->skeleton, error);
    if (result == 0 && !bpf_program__autoload((*programs)->progs.request_issued))
        return fail(error, -EOPNOTSUPP, "this kernel lacks the block tracepoints");
    return result;
}

bool flush_watch_start(struct flush_watch *watch, const struct binding *binding)
{
    struct error error;
    /* Its recovery is unsound if the power fails within a commit, and barriers make that likelier.
     */
    if (binding->has_fast_commit) {
        feature_set(watch->barriers, FEATURE_OFF, "ext4 has the feature fast_commit");
        return false;
    }
    if (!watch->programs && is_wanted(watch) &&
        start_programs(&watch->programs, binding->loop_device, &error) < 0) {
        g_clear_pointer(&watch->programs, flushes_bpf__destroy);
        feature_set(watch->barriers, FEATURE_OFF, "%s", error.text);
    }
    return watch->programs;
}

bool flush_watch_describe(struct flush_watch *watch, bool inspecting)
{
    if (!inspecting) {
        if (is_wanted(watch))
            feature_set(watch->barriers, FEATURE_OFF, "no file system is mounted by BASS");
        return false;
    }
    bool works = flush_watch_start(watch, &(struct binding){0}); /* no device has number 0 */
    g_clear_pointer(&watch->programs, flushes_bpf__destroy);
    return works;
}

bool flush_watch_take_verdict(struct flush_watch *watch)
{
    return watch->programs &&
           __atomic_exchange_n(&watch->programs->bss->only_orders, 0, __ATOMIC_ACQ_REL);
}
