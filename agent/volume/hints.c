#include "agent/volume/hints.h"

#include <errno.h>
#include <glib.h>
#include <linux/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bpf/hints.h"
#include "common/tracing.h"
#include "common/util.h"

#include "bpf/hints.skel.h"

#define SECTOR_SIZE 512

_Static_assert(HINT_WORDS == BITMAP_WORDS && HINT_BYTES_PER_BIT == BITMAP_BYTES_PER_BIT,
               "a hint is a copy of the kernel's bitmap");

struct hints {
    struct hints_bpf *programs;
};

/* Its tracepoints exist only once the module is loaded. Those of XFS, in iomap, are built in. */
static void load_ext4_module(void)
{
    AUTO_CLOSE int context = syscall(SYS_fsopen, "ext4", FSOPEN_CLOEXEC);
}

static int start_programs(struct hints_bpf *programs, dev_t device, struct error *error)
{
    programs->rodata->watched_device = tracing_device_number(device);
    int result = tracing_start(programs->skeleton, error);
    if (result < 0)
        return result;
    if (!bpf_program__autoload(programs->progs.bio_queued) ||
        !(bpf_program__autoload(programs->progs.ext4_delayed_write) ||
          bpf_program__autoload(programs->progs.iomap_step)))
        return fail(error, -EOPNOTSUPP, "this kernel lacks the block, ext4 or iomap tracepoints");
    return 0;
}

int hints_start(dev_t device, struct hints **hints, struct error *error)
{
    int result = tracing_prepare(error);
    if (result < 0)
        return result;
    load_ext4_module();
    struct hints_bpf *programs = hints_bpf__open();
    if (!programs)
        return fail_errno(error, "cannot open the eBPF programs");
    result = start_programs(programs, device, error);
    if (result < 0) {
        hints_bpf__destroy(programs);
        return result;
    }
    *hints = g_new(struct hints, 1);
    (*hints)->programs = programs;
    return 0;
}

void hints_stop(struct hints *hints)
{
    if (!hints)
        return;
    hints_bpf__destroy(hints->programs);
    g_free(hints);
}

/* Adds what was written after the bio was queued; false if the kernel has lost track. */
static bool add_later_writes(const struct dirty_pages *dirty, uint64_t tag,
                             struct page_bitmap *bitmap)
{
    uint32_t index = tag_set_index(tag, DIRTY_SETS);
    uint32_t way = tag_find(&dirty->sets[index], tag);
    if (way == TABLE_WAYS)
        return false;
    for (int word = 0; word < HINT_WORDS; word++)
        bitmap->words[word] |=
            __atomic_load_n(&dirty->bitmaps[index][way].words[word], __ATOMIC_ACQUIRE);
    return true;
}

bool hints_take(struct hints *hints, uint64_t device_offset, struct hint *hint)
{
    struct queued_hints *queued = &hints->programs->bss->queued;
    __u64 tag = sector_tag(device_offset / SECTOR_SIZE);
    uint32_t index = tag_set_index(tag, QUEUED_SETS);
    uint32_t way = tag_find(&queued->sets[index], tag);
    if (way == TABLE_WAYS)
        return false;

    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    struct queued_hint found = queued->hints[index][way];
    /* Fails if the kernel gave the entry to another page while it was being copied. */
    if (!__atomic_compare_exchange_n(&queued->sets[index].tags[way], &tag, TAG_FREE, false,
                                     __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
        return false;

    if (!add_later_writes(&hints->programs->bss->dirty, found.dirty_tag, &found.bitmap) ||
        bitmap_is_full(&found.bitmap))
        return false;
    memcpy(hint->words, found.bitmap.words, sizeof hint->words);
    return true;
}

int hints_check(struct error *error)
{
    struct hints *hints = NULL;
    int result = hints_start(0, &hints, error); /* no device has this number */
    hints_stop(hints);
    return result;
}
