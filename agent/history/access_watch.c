#include "agent/history/access_watch.h"

#include <errno.h>
#include <glib.h>

#include "common/tracing.h"

#include "bpf/accesses.skel.h"

struct access_watch {
    struct accesses_bpf *programs;
};

static int start_programs(struct accesses_bpf *programs, dev_t device, struct error *error)
{
    programs->rodata->watched_device = tracing_device_number(device);
    int result = tracing_start(programs->skeleton, error);
    if (result == 0 && !bpf_program__autoload(programs->progs.bio_queued))
        return fail(error, -EOPNOTSUPP, "this kernel lacks the block tracepoints");
    return result;
}

int access_watch_start(dev_t device, struct access_watch **watch, struct error *error)
{
    int result = tracing_prepare(error);
    if (result < 0)
        return result;
    struct accesses_bpf *programs = accesses_bpf__open();
    if (!programs)
        return fail_errno(error, "cannot open the eBPF programs");
    result = start_programs(programs, device, error);
    if (result < 0) {
        accesses_bpf__destroy(programs);
        return result;
    }
    *watch = g_new(struct access_watch, 1);
    (*watch)->programs = programs;
    return 0;
}

void access_watch_stop(struct access_watch *watch)
{
    if (!watch)
        return;
    accesses_bpf__destroy(watch->programs);
    g_free(watch);
}

bool access_watch_sees_reads(const struct access_watch *watch)
{
    return bpf_program__autoload(watch->programs->progs.pages_read);
}

struct watched_file *access_watch_add(struct access_watch *watch, uint64_t inode)
{
    struct watched_file *file = &watch->programs->bss->files[inode % WATCHED_FILES];
    __u64 none = 0;
    if (!__atomic_compare_exchange_n(&file->inode, &none, inode, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_RELAXED))
        return NULL;
    file->writes = file->blocked_writes = file->writer = 0;
    file->needed.count = file->mapped.count = 0;
    return file;
}

void access_watch_remove(struct watched_file *file)
{
    __atomic_store_n(&file->inode, 0, __ATOMIC_RELEASE);
}
