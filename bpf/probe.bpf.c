/* Counts the writes, waits and traffic of one ext4 or XFS for `bassctl probe`. It only observes. */
#include "bpf/bio_walk.bpf.h"
#include "bpf/probe_fuse.bpf.h"
#include "bpf/probe_moves.bpf.h"
#include "bpf/probe_pages.bpf.h"
#include "bpf/probe_preload.bpf.h"
#include "bpf/probe_transfers.bpf.h"
#include "bpf/probe_updates.bpf.h"
#include "bpf/probe_waits.bpf.h"

/* O_DIRECT differs from one processor to another. */
const volatile __u32 direct_flag;

/* The file system shows a write in chunks: a folio at a time on ext4, an extent on XFS. */
struct writer {
    __u64 mapping;
    __u64 call; /* task_write_calls() when the write began */
    __u64 start, end;
    __u64 asked_end;        /* where an iomap write will end, if all goes well */
    __u64 blocked_since_ns; /* zero unless this chunk has had to read */
    __u64 blocked_ns;       /* in the earlier chunks */
    __u64 blocked_page;
    bool read_inner_page; /* and that was not for the file's last, partial page */
    bool in_chunk;
    bool in_call; /* the system call that wrote the last chunk has not returned */
    bool is_partial;
    bool has_blocked;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct writer);
} writers SEC(".maps");

static __always_inline struct writer *current_writer(__u64 flags)
{
    return bpf_task_storage_get(&writers, bpf_get_current_task_btf(), NULL, flags);
}

/* Begins a new write, unless the chunk carries on from the last one in the same call. */
static __always_inline struct writer *begin_chunk(struct inode *inode, __u64 file_offset,
                                                  bool may_continue)
{
    struct writer *writer = current_writer(BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!writer) {
        struct probe_totals *totals = cpu_totals();
        if (totals)
            count(&totals->dropped_events, 1);
        return NULL;
    }
    __u64 mapping = mapping_address(inode);
    __u64 call = task_write_calls(bpf_get_current_task_btf());
    if (!may_continue || writer->mapping != mapping || writer->call != call ||
        writer->end != file_offset || file_offset % PAGE_SIZE)
        *writer = (struct writer){mapping, call, .start = file_offset, .end = file_offset};
    writer->in_chunk = writer->in_call = true;
    return writer;
}

/* A write's size is known only at its end, so it moves up the histogram with each chunk. */
__noinline int count_size(__u64 old_size, __u64 new_size)
{
    struct probe_totals *totals = cpu_totals();
    if (!totals)
        return 0;
    if (old_size)
        count(&totals->sizes[bucket_of(old_size, SMALLEST_SIZE_BUCKET, 2, SIZE_BUCKETS)], -1);
    count(&totals->sizes[bucket_of(new_size, SMALLEST_SIZE_BUCKET, 2, SIZE_BUCKETS)], 1);
    return 0;
}

/* Counts the bytes from `start` up to `end` that replace older data. */
static __always_inline void count_rewritten(struct inode *inode, __u64 start, __u64 end)
{
    end = min_u64(end, inode->i_size);
    struct probe_totals *totals = start < end ? cpu_totals() : NULL;
    if (totals)
        count(&totals->rewritten_bytes, end - start);
}

static __always_inline void count_rewritten_pages(struct inode *inode, __u64 start, __u64 length)
{
    count_rewritten(inode, (start + PAGE_SIZE - 1) / PAGE_SIZE * PAGE_SIZE,
                    (start + length) / PAGE_SIZE * PAGE_SIZE);
}

static __always_inline void end_chunk(struct writer *writer, struct inode *inode, __u64 length)
{
    if (!length)
        return;
    __u64 file_offset = writer->end;
    __u64 earlier = file_offset - writer->start;
    writer->end += length;
    /* With small blocks, an extent can end inside a page that the write goes on to fill. */
    bool is_partial =
        writer->start % PAGE_SIZE || (writer->end % PAGE_SIZE && writer->end >= writer->asked_end);
    bool blocked = writer->blocked_since_ns != 0;
    struct activity more = {
        .writes = earlier == 0,
        .bytes = length,
        .partial_writes = is_partial && !writer->is_partial,
        .blocked_writes = blocked && !writer->has_blocked,
        .blocked_ns = blocked ? unqueued_time_ns() - writer->blocked_since_ns : 0,
    };
    writer->is_partial |= is_partial;
    writer->has_blocked |= blocked;
    writer->blocked_ns += more.blocked_ns;

    /* What the overlay writes was counted when the program wrote it. */
    if (!is_overlay_thread()) {
        attribute_counts((__u64)inode_dentry(inode), &more);
        count_size(earlier, earlier + length);
    }
    if (more.blocked_writes)
        note_cold_write(writer->mapping, writer->blocked_page, true);
    write_pages(inode->i_ino, file_offset, length, earlier, writer->read_inner_page);
    writer->blocked_since_ns = 0;
    writer->read_inner_page = false;
}

static __always_inline void count_direct_write(struct inode *inode, __u64 file_offset, __u64 length)
{
    count_rewritten(inode, file_offset, file_offset + length);
    if (is_overlay_thread())
        return;
    struct probe_totals *totals = cpu_totals();
    if (totals)
        count(&totals->direct_writes, 1);
    attribute_counts((__u64)inode_dentry(inode), &(struct activity){1, .bytes = length});
    count_size(0, length);
}

static __always_inline int begin_ext4_chunk(struct inode *inode, __u64 file_offset)
{
    if (is_watched(inode))
        begin_chunk(inode, file_offset, true);
    return 0;
}

static __always_inline int end_ext4_chunk(struct inode *inode, __u64 file_offset, __u32 copied)
{
    struct writer *writer = is_watched(inode) ? current_writer(0) : NULL;
    if (!writer || !writer->in_chunk)
        return 0;
    writer->in_chunk = false;
    count_rewritten_pages(inode, file_offset, copied);
    end_chunk(writer, inode, copied);
    return 0;
}

SEC("tp_btf/ext4_da_write_begin")
int BPF_PROG(ext4_delayed_begin, struct inode *inode, __s64 position)
{
    return begin_ext4_chunk(inode, position);
}

SEC("tp_btf/ext4_write_begin")
int BPF_PROG(ext4_begin, struct inode *inode, __s64 position)
{
    return begin_ext4_chunk(inode, position);
}

SEC("tp_btf/ext4_da_write_end")
int BPF_PROG(ext4_delayed_end, struct inode *inode, __s64 position, __u32 asked, __u32 copied)
{
    return end_ext4_chunk(inode, position, copied);
}

SEC("tp_btf/ext4_write_end")
int BPF_PROG(ext4_end, struct inode *inode, __s64 position, __u32 asked, __u32 copied)
{
    return end_ext4_chunk(inode, position, copied);
}

SEC("tp_btf/ext4_journalled_write_end")
int BPF_PROG(ext4_journalled_end, struct inode *inode, __s64 position, __u32 asked, __u32 copied)
{
    return end_ext4_chunk(inode, position, copied);
}

/* Buffered writes on XFS, and direct writes on both. */
SEC("tp_btf/iomap_iter")
int BPF_PROG(iomap_step, struct iomap_iter *iter)
{
    struct inode *inode = iter->inode;
    __u32 flags = iter->flags;
    if (!is_watched(inode) || !(flags & IOMAP_WRITE) || flags & (IOMAP_FAULT | IOMAP_UNSHARE))
        return 0;

    if (flags & IOMAP_DIRECT) {
        if (iomap_is_starting(iter))
            count_direct_write(inode, iter->pos, iter->len);
    } else if (iomap_is_starting(iter)) {
        struct writer *writer = begin_chunk(inode, iter->pos, false);
        if (writer)
            writer->asked_end = iter->pos + iter->len;
        count_rewritten_pages(inode, iter->pos, iter->len);
    } else {
        struct writer *writer = current_writer(0);
        if (!writer || !writer->in_chunk)
            return 0;
        __u64 file_offset;
        end_chunk(writer, inode, iomap_progress(iter, &file_offset));
        writer->in_chunk = writer->end < writer->asked_end;
    }
    return 0;
}

/* Its pages belong to no file, and from Linux 7 a small one passes no hook of iomap. */
__noinline int note_direct_read(__u64 sector, __u64 length)
{
    struct file *file = file_of_running_call();
    if (file)
        begin_cold_read((__u64)READ(file, f_inode), sector << SECTOR_SHIFT, length, 0);
    return 0;
}

static __always_inline void note_data_read(struct probe_totals *totals, struct bio_walk *walk)
{
    __u32 length = walk->bytes_left;
    count(&totals->data_read_bytes, length);

    struct bio_vec *first = (void *)walk->vector;
    struct bio_run run;
    if (!bio_walk_next(walk, &run))
        return;
    struct inode *inode = READ(run.mapping, host);
    if (READ(inode, i_mapping) != run.mapping || inode_device(inode) != watched_device) {
        note_direct_read(run.sector, length);
        return;
    }

    /* A failed write leaves in_chunk set, and a fault on the buffer may read another file. */
    struct writer *writer = current_writer(0);
    bool is_for_write = writer && writer->in_chunk && (__u64)run.mapping == writer->mapping &&
                        writer->call == task_write_calls(bpf_get_current_task_btf());
    if (!is_for_write || is_overlay_thread()) {
        begin_cold_read((__u64)inode, run.file_offset, length,
                        (__u64)page_folio((__u64)READ(first, bv_page)));
        return;
    }
    if (!writer->blocked_since_ns)
        writer->blocked_since_ns = unqueued_time_ns();
    writer->blocked_page = run.file_offset >> PAGE_SHIFT;
    begin_read_for_write();

    if (run.file_offset + length <= (__u64)READ(inode, i_size)) {
        writer->read_inner_page = true;
        count(&totals->avoidable_read_bytes, length);
    }
}

static __always_inline void note_metadata_read(struct probe_totals *totals, struct bio *bio)
{
    count(&totals->metadata_read_bytes, bio->bi_iter.bi_size);
    if (!bio_is_readahead(bio) && !is_kernel_thread())
        begin_cold_read(0, bio->bi_iter.bi_sector << SECTOR_SHIFT, bio->bi_iter.bi_size, 0);
}

static long count_written_run(__u32 step, struct bio_walk *walk)
{
    struct probe_totals *totals = cpu_totals();
    struct bio_run run;
    if (!totals || !bio_walk_next(walk, &run))
        return LOOP_DONE;
    if (!run.is_writeback) {
        count(is_journal_thread() ? &totals->metadata_written_bytes : &totals->data_written_bytes,
              run.length);
        return LOOP_ON;
    }

    struct address_space *mapping = run.mapping;
    struct inode *inode = READ(mapping, host);
    struct super_block *super_block = READ(inode, i_sb);
    if (READ(super_block, s_dev) != watched_device) { /* the device's own cache */
        count(&totals->metadata_written_bytes, run.length);
        return LOOP_ON;
    }
    count(&totals->data_written_bytes, run.length);
    write_back_pages(READ(inode, i_ino), run.file_offset, run.length);
    return LOOP_ON;
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(bio_queued, struct bio *bio)
{
    struct probe_totals *totals = bio_is_watched(bio) ? cpu_totals() : NULL;
    __u32 operation = bio->bi_opf & REQ_OP_MASK;
    if (!totals || (operation != REQ_OP_READ && operation != REQ_OP_WRITE))
        return 0;
    struct bio_walk walk = bio_walk_start(bio);
    if (bio_is_metadata(bio) && operation == REQ_OP_READ)
        note_metadata_read(totals, bio);
    else if (bio_is_metadata(bio))
        count(&totals->metadata_written_bytes, walk.bytes_left);
    else if (operation == REQ_OP_READ)
        note_data_read(totals, &walk);
    else
        bpf_loop(bio_walk_max_runs(&walk), count_written_run, &walk, 0);
    return 0;
}

static __always_inline int count_sync(struct inode *inode)
{
    if (is_watched(inode))
        begin_sync((__u64)inode_dentry(inode));
    return 0;
}

SEC("tp_btf/ext4_sync_file_enter")
int BPF_PROG(ext4_sync, struct file *file)
{
    return count_sync(file->f_inode);
}

SEC("tp_btf/xfs_file_fsync")
int BPF_PROG(xfs_sync, struct xfs_inode *inode)
{
    return inode ? count_sync(&inode->i_vnode) : 0;
}

SEC("tp_btf/xfs_dir_fsync")
int BPF_PROG(xfs_sync_directory, struct xfs_inode *inode)
{
    return inode ? count_sync(&inode->i_vnode) : 0;
}

static __always_inline int shrink(struct inode *inode, __u64 new_size)
{
    if (is_watched(inode))
        delete_pages(inode->i_ino, new_size);
    return 0;
}

SEC("tp_btf/ext4_truncate_enter")
int BPF_PROG(ext4_truncate, struct inode *inode)
{
    return shrink(inode, inode->i_size);
}

SEC("tp_btf/ext4_evict_inode")
int BPF_PROG(ext4_evict, struct inode *inode)
{
    return inode->i_nlink ? 0 : shrink(inode, 0);
}

SEC("tp_btf/xfs_itruncate_extents_start")
int BPF_PROG(xfs_truncate, struct xfs_inode *inode, __s64 new_size)
{
    return inode ? shrink(&inode->i_vnode, new_size) : 0;
}

SEC("tp_btf/xfs_destroy_inode")
int BPF_PROG(xfs_evict, struct xfs_inode *inode)
{
    return inode && !inode->i_vnode.i_nlink ? shrink(&inode->i_vnode, 0) : 0;
}

static __always_inline int count_entry(struct inode *directory, bool is_new)
{
    if (is_watched(directory))
        attribute_counts((__u64)inode_dentry(directory),
                         &(struct activity){.creates = is_new, .removes = !is_new});
    return 0;
}

SEC("tp_btf/ext4_request_inode")
int BPF_PROG(ext4_create, struct inode *directory)
{
    return count_entry(directory, true);
}

SEC("tp_btf/ext4_unlink_enter")
int BPF_PROG(ext4_remove, struct inode *directory)
{
    return count_entry(directory, false);
}

SEC("tp_btf/xfs_create")
int BPF_PROG(xfs_create_entry, struct xfs_inode *directory)
{
    return directory ? count_entry(&directory->i_vnode, true) : 0;
}

SEC("tp_btf/xfs_remove")
int BPF_PROG(xfs_remove_entry, struct xfs_inode *directory)
{
    return directory ? count_entry(&directory->i_vnode, false) : 0;
}

/* At writeback the mapping may be long gone, so a store is counted when it dirties the folio. */
SEC("tp_btf/writeback_dirty_folio")
int BPF_PROG(folio_dirtied, struct folio *folio, struct address_space *mapping)
{
    if (!folio || !mapping || !is_mapped_writable(mapping))
        return 0;
    struct inode *inode = READ(mapping, host);
    __u32 device = inode_device(inode);
    struct probe_totals *totals = cpu_totals();
    if (!totals || (device != watched_device && !is_overlay(device)) || is_overlay_thread())
        return 0;
    struct writer *writer = current_writer(0);
    if (writer && writer->in_call && writer->mapping == mapping_address(inode))
        return 0;

    __u64 bytes = (__u64)folio_pages(folio, folio_flags(folio)) * PAGE_SIZE;
    count(&totals->mapped_bytes, bytes);
    attribute_counts((__u64)inode_dentry(inode), &(struct activity){.mapped_writes = 1});
    note_update(READ(inode, i_ino));
    return 0;
}

/* A write that went to the overlay, and not past it to the file system. */
__noinline int count_overlay_write(__u64 address, __u64 start, __u64 length)
{
    struct file *file = (void *)address;
    struct inode *inode = READ(file, f_inode);
    struct probe_totals *totals = cpu_totals();
    bool is_direct = READ(file, f_flags) & direct_flag;
    if (totals)
        count(&totals->direct_writes, is_direct);

    __u64 end = start + length, mapping = mapping_address(inode);
    bool head_is_cold = start % PAGE_SIZE && was_uncached(mapping, start >> PAGE_SHIFT);
    bool tail_is_cold = end % PAGE_SIZE && end < (__u64)READ(inode, i_size) &&
                        was_uncached(mapping, end >> PAGE_SHIFT);
    struct activity more = {
        .writes = 1,
        .bytes = length,
        .partial_writes = !is_direct && (start | end) % PAGE_SIZE,
        .waits_avoided = head_is_cold || tail_is_cold,
    };
    attribute_counts((__u64)READ(file, f_path.dentry), &more);
    count_size(0, length);
    if (more.waits_avoided)
        note_cold_write(mapping, (head_is_cold ? start : end) >> PAGE_SHIFT, false);
    return 0;
}

__noinline int count_use(__u64 address, __u64 opens, __u64 listed_bytes)
{
    struct file *file = (void *)address;
    struct account account = {};
    find_account((__u64)READ(file, f_path.dentry), false, &account);
    charge(&account, &(struct activity){.opens = opens, .listed_bytes = listed_bytes});
    struct inode *inode = READ(file, f_inode);
    if (!is_directory(inode))
        note_open(READ(inode, i_ino), &account.directory);
    return 0;
}

static __always_inline void count_call(const struct system_call *call, __s64 result,
                                       bool wrote_below, __u64 blocked_ns)
{
    enum call_kind kind = kind_of(call);
    if (kind == CALL_MOVE)
        end_move();
    if (takes_turns_with_syncs(kind))
        end_write_or_sync(call->first_argument, kind == CALL_SYNC);
    if (kind == CALL_OTHER || kind == CALL_MOVE || kind == CALL_SYNC || result < 0)
        return;
    struct file *file = watched_file(kind == CALL_OPEN ? result : call->first_argument);
    if (!file || is_overlay_thread())
        return;
    if (kind == CALL_STAT) {
        note_stat_for_ring((__u64)file);
        return;
    }
    if (kind == CALL_OPEN)
        forget_descriptor((__u64)file);
    if (kind == CALL_OPEN || kind == CALL_LIST) {
        count_use((__u64)file, kind == CALL_OPEN, kind == CALL_LIST ? result : 0);
        return;
    }

    bool has_offset =
        (kind == CALL_READ_AT || kind == CALL_WRITE_AT) && (__s64)call->fourth_argument >= 0;
    __u64 start = has_offset ? call->fourth_argument : READ(file, f_pos) - result;
    if (!result)
        return;
    if (kind == CALL_READ || kind == CALL_READ_AT) {
        note_read((__u64)file, start, result);
        note_read_for_ring((__u64)file, result);
        return;
    }
    if (!wrote_below && is_overlay(inode_device(READ(file, f_inode))))
        count_overlay_write((__u64)file, start, result);
    note_write_for_ring((__u64)file, start, result, blocked_ns);
}

SEC("tp_btf/sys_exit")
int BPF_PROG(call_returned, struct pt_regs *registers, long result)
{
    struct writer *writer = current_writer(0);
    bool wrote_below = writer && writer->in_call;
    __u64 blocked_ns = wrote_below ? writer->blocked_ns : 0;
    if (writer)
        writer->in_call = false;
    end_waits_of_call();

    struct system_call call;
    if (read_system_call((__u64)registers, &call))
        count_call(&call, result, wrote_below, blocked_ns);
    forget_uncached();
    return 0;
}
