/*
 * Watches the open files that bassd has entered in a table: which of their pages are needed, and
 * how many of their writes wait for a read. In passthrough, nothing else sees this.
 */
#include "bpf/accesses.h"
#include "bpf/bio_walk.bpf.h"

struct watched_file files[WATCHED_FILES];

static __always_inline struct watched_file *file_numbered(__u64 inode)
{
    struct watched_file *file = &files[inode % WATCHED_FILES];
    if (file->inode != inode)
        file = NULL;
    barrier_var(file); /* or the caller's test becomes one that the verifier cannot follow */
    return file;
}

static __always_inline struct watched_file *file_of(struct inode *inode)
{
    return is_watched(inode) ? file_numbered(inode->i_ino) : NULL;
}

__noinline int add_span(struct accessed_spans *list, __u64 first, __u64 last)
{
    if (!list)
        return 0;
    __u32 count = list->count;
    if (count > MAX_ACCESSED_SPANS)
        return 0;
    for (__u32 i = 0; i < MAX_ACCESSED_SPANS && i < count; i++) {
        struct accessed_span *span = &list->spans[i];
        if (first > span->last_page + 1ULL || last + 1 < span->first_page)
            continue;
        if (first < span->first_page)
            span->first_page = first;
        if (last > span->last_page)
            span->last_page = last;
        return 0;
    }
    if (count < MAX_ACCESSED_SPANS)
        list->spans[count] = (struct accessed_span){first, last};
    list->count = count + 1;
    return 0;
}

/* Only a page that is written in part has to be read first. */
static __always_inline int begin_write(struct inode *inode, __u64 start, __u64 length)
{
    struct watched_file *file = file_of(inode);
    if (!file)
        return 0;
    file->writes++;
    file->writer = bpf_get_current_pid_tgid();
    __u64 end = start + length;
    if (start % PAGE_SIZE)
        add_span(&file->needed, start >> PAGE_SHIFT, start >> PAGE_SHIFT);
    if (end % PAGE_SIZE)
        add_span(&file->needed, end >> PAGE_SHIFT, end >> PAGE_SHIFT);
    return 0;
}

static __always_inline int end_write(struct inode *inode)
{
    struct watched_file *file = file_of(inode);
    if (file)
        file->writer = 0;
    return 0;
}

SEC("tp_btf/ext4_da_write_begin")
int BPF_PROG(ext4_delayed_begin, struct inode *inode, __s64 position, __u32 length)
{
    return begin_write(inode, position, length);
}

SEC("tp_btf/ext4_write_begin")
int BPF_PROG(ext4_begin, struct inode *inode, __s64 position, __u32 length)
{
    return begin_write(inode, position, length);
}

SEC("tp_btf/ext4_da_write_end")
int BPF_PROG(ext4_delayed_end, struct inode *inode)
{
    return end_write(inode);
}

SEC("tp_btf/ext4_write_end")
int BPF_PROG(ext4_end, struct inode *inode)
{
    return end_write(inode);
}

/* XFS. Of a write that spans extents, only a wait in the first is seen. */
SEC("tp_btf/iomap_iter")
int BPF_PROG(iomap_step, struct iomap_iter *iter)
{
    if ((iter->flags & (IOMAP_WRITE | IOMAP_DIRECT | IOMAP_FAULT)) != IOMAP_WRITE)
        return 0;
    return iomap_is_starting(iter) ? begin_write(iter->inode, iter->pos, iter->len)
                                   : end_write(iter->inode);
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(bio_queued, struct bio *bio)
{
    if (!bio_is_watched(bio) || (bio->bi_opf & REQ_OP_MASK) != REQ_OP_READ || bio_is_metadata(bio))
        return 0;
    struct bio_walk walk = bio_walk_start(bio);
    struct bio_run run;
    if (!bio_walk_next(&walk, &run))
        return 0;
    struct watched_file *file = file_numbered(READ(READ(run.mapping, host), i_ino));
    if (file && file->writer == (__u32)bpf_get_current_pid_tgid()) {
        file->blocked_writes++;
        file->writer = 0;
    }
    return 0;
}

/* These three came with Linux 6.12. */
SEC("tp_btf/mm_filemap_get_pages")
int BPF_PROG(pages_read, struct address_space *mapping, __u64 first, __u64 last)
{
    struct watched_file *file = mapping ? file_of(mapping->host) : NULL;
    return file ? add_span(&file->needed, first, last) : 0;
}

SEC("tp_btf/mm_filemap_fault")
int BPF_PROG(page_fault, struct address_space *mapping, __u64 index)
{
    struct watched_file *file = mapping ? file_of(mapping->host) : NULL;
    return file ? add_span(&file->needed, index, index) : 0;
}

SEC("tp_btf/mm_filemap_map_pages")
int BPF_PROG(fault_around, struct address_space *mapping, __u64 first, __u64 last)
{
    struct watched_file *file = mapping ? file_of(mapping->host) : NULL;
    return file ? add_span(&file->mapped, first, last) : 0;
}
