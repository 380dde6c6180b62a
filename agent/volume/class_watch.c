#include "agent/volume/class_watch.h"

#include <errno.h>
#include <glib.h>

#include "bpf/classes.h"
#include "common/tracing.h"

#include "bpf/classes.skel.h"

struct class_watch {
    struct classes_bpf *programs;
};

static int start_programs(struct classes_bpf *programs, dev_t device, struct error *error)
{
    programs->rodata->watched_device = tracing_device_number(device);
    int result = tracing_start(programs->skeleton, error);
    if (result == 0 && !bpf_program__autoload(programs->progs.bio_queued))
        return fail(error, -EOPNOTSUPP, "this kernel lacks the block tracepoints");
    return result;
}

int class_watch_start(dev_t device, struct class_watch **watch, struct error *error)
{
    int result = tracing_prepare(error);
    if (result < 0)
        return result;
    struct classes_bpf *programs = classes_bpf__open();
    if (!programs)
        return fail_errno(error, "cannot open the eBPF programs");
    result = start_programs(programs, device, error);
    if (result < 0) {
        classes_bpf__destroy(programs);
        return result;
    }
    *watch = g_new(struct class_watch, 1);
    (*watch)->programs = programs;
    return 0;
}

void class_watch_stop(struct class_watch *watch)
{
    if (!watch)
        return;
    classes_bpf__destroy(watch->programs);
    g_free(watch);
}

struct block_origin class_watch_look(const struct class_watch *watch, uint64_t device_offset)
{
    uint64_t block = device_offset >> ORIGIN_BLOCK_SHIFT;
    const union tagged_origin *slot = &watch->programs->bss->origins[origin_slot(block)];
    union tagged_origin noted = {.word = __atomic_load_n(&slot->word, __ATOMIC_RELAXED)};
    return noted.tag == origin_tag(block) ? noted.origin : (struct block_origin){0};
}
