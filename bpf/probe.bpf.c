/* Counts the writes, waits and traffic of one ext4 or XFS for `bassctl probe`. It only observes. */
#include "bpf/bio_walk.bpf.h"
#include "bpf/probe_names.bpf.h"
#include "bpf/probe_pages.bpf.h"

/* The file system shows a write in chunks: a folio at a time on ext4, an extent on XFS. */
struct writer {
    __u64 mapping;
    __u64 call; /* task_write_calls() when the write began */
    __u64 start, end;
    __u64 asked_end;        /* where an iomap write will end, if all goes well */
    __u64 blocked_since_ns; /* zero unless this chunk has had to read */
    bool read_inner_page;   /* and that was not for the file's last, partial page */
    bool in_chunk;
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
    writer->in_chunk = true;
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
    struct write_counts more = {
        .writes = earlier == 0,
        .bytes = length,
        .partial_writes = is_partial && !writer->is_partial,
        .blocked_writes = blocked && !writer->has_blocked,
        .blocked_ns = blocked ? bpf_ktime_get_ns() - writer->blocked_since_ns : 0,
    };
    writer->is_partial |= is_partial;
    writer->has_blocked |= blocked;

    attribute_counts((__u64)inode_dentry(inode), &more);
    count_size(earlier, earlier + length);
    write_pages(inode->i_ino, file_offset, length, earlier, writer->read_inner_page);
    writer->blocked_since_ns = 0;
    writer->read_inner_page = false;
}

static __always_inline void count_direct_write(struct inode *inode, __u64 file_offset, __u64 length)
{
    struct probe_totals *totals = cpu_totals();
    if (totals)
        count(&totals->direct_writes, 1);
    attribute_counts((__u64)inode_dentry(inode), &(struct write_counts){1, .bytes = length});
    count_size(0, length);
    count_rewritten(inode, file_offset, file_offset + length);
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

/* Buffered writes on XFS, and direct ones on both. */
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

static __always_inline void note_data_read(struct probe_totals *totals, struct bio_walk *walk)
{
    __u32 length = walk->bytes_left;
    count(&totals->data_read_bytes, length);

    /* A failed write leaves in_chunk set, and a fault on the buffer may read another file. */
    struct writer *writer = current_writer(0);
    struct bio_run run;
    if (!writer || !writer->in_chunk ||
        writer->call != task_write_calls(bpf_get_current_task_btf()) ||
        !bio_walk_next(walk, &run) || (__u64)run.mapping != writer->mapping)
        return;
    if (!writer->blocked_since_ns)
        writer->blocked_since_ns = bpf_ktime_get_ns();

    struct inode *inode = READ(run.mapping, host);
    if (run.file_offset + length <= (__u64)READ(inode, i_size)) {
        writer->read_inner_page = true;
        count(&totals->avoidable_read_bytes, length);
    }
}

/* Linux 6.1 does not mark the writes of ext4's journal as metadata. */
static __always_inline bool is_journal_thread(void)
{
    const char *name = bpf_get_current_task_btf()->comm;
    return name[0] == 'j' && name[1] == 'b' && name[2] == 'd' && name[3] == '2' && name[4] == '/';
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
    if (READ(mapping, i_mmap_writable.counter) > 0)
        count(&totals->mapped_bytes, run.length);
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
    if (bio_is_metadata(bio))
        count(operation == REQ_OP_READ ? &totals->metadata_read_bytes
                                       : &totals->metadata_written_bytes,
              walk.bytes_left);
    else if (operation == REQ_OP_READ)
        note_data_read(totals, &walk);
    else
        bpf_loop(bio_walk_max_runs(&walk), count_written_run, &walk, 0);
    return 0;
}

static __always_inline int count_sync(struct inode *inode)
{
    struct probe_totals *totals = is_watched(inode) ? cpu_totals() : NULL;
    if (totals)
        count(&totals->syncs, 1);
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
