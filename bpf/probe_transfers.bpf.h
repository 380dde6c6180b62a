/* Passes each read and write of the device to user space, which runs them through model caches. */
#pragma once

#include "bpf/bio_walk.bpf.h"
#include "bpf/probe_calls.bpf.h"
#include "common/block_class.h"

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, PROBE_RING_BYTES);
} transfers SEC(".maps");

/* Linux 6.1 does not mark the writes of ext4's journal as metadata. */
static __always_inline bool is_journal_thread(void)
{
    const char *name = bpf_get_current_task_btf()->comm;
    return name[0] == 'j' && name[1] == 'b' && name[2] == 'd' && name[3] == '2' && name[4] == '/';
}

static __always_inline bool is_idle_thread(void)
{
    struct io_context *context = bpf_get_current_task_btf()->io_context;
    return context && context->ioprio >> IOPRIO_CLASS_SHIFT == IOPRIO_CLASS_IDLE;
}

static __always_inline __u32 count_small_pages(struct inode *file, __u64 file_offset)
{
    if (READ(file, i_size) <= SMALL_FILE_BYTES)
        return SMALL_FILE_BYTES / PAGE_SIZE;
    return (FILE_HEAD_BYTES - min_u64(file_offset, FILE_HEAD_BYTES) + PAGE_SIZE - 1) / PAGE_SIZE;
}

/* As classes.bpf.c does, except that it does not know who dirtied a page. */
static __always_inline void classify(struct bio *bio, const struct bio_run *run,
                                     struct transfer *transfer)
{
    struct address_space *mapping = run->mapping;
    struct inode *host = READ(mapping, host);
    bool is_cached = mapping && READ(host, i_mapping) == mapping;
    bool is_xfs_log =
        !is_cached && bio_is_metadata(bio) && bio->bi_opf & KERNEL_BIT(req_flag_bits, __REQ_IDLE);

    if (transfer->is_write && (is_xfs_log || is_journal_thread()))
        transfer->block_class = CLASS_JOURNAL;
    else if (is_idle_thread())
        transfer->block_class = CLASS_IDLE;
    else if (bio_is_metadata(bio))
        transfer->block_class = CLASS_METADATA;
    else if (is_cached && inode_device(host) == watched_device)
        transfer->small_pages = count_small_pages(host, run->file_offset);
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(transfer_queued, struct bio *bio)
{
    struct probe_totals *totals = bio_is_watched(bio) ? cpu_totals() : NULL;
    if (!totals)
        return 0;
    __u32 operation = bio->bi_opf & REQ_OP_MASK;
    if (operation != REQ_OP_READ && operation != REQ_OP_WRITE)
        return 0;
    struct bio_walk walk = bio_walk_start(bio);
    struct transfer transfer = {
        .device_offset = walk.sector << SECTOR_SHIFT,
        .length = walk.bytes_left,
        .block_class = CLASS_DATA,
        .is_write = operation == REQ_OP_WRITE,
    };
    struct bio_run run;
    if (!bio_walk_next(&walk, &run))
        return 0;
    classify(bio, &run, &transfer);
    if (bpf_ringbuf_output(&transfers, &transfer, sizeof transfer, BPF_RB_NO_WAKEUP) != 0)
        count(&totals->dropped_events, 1);
    return 0;
}
