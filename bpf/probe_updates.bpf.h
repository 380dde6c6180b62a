/*
 * Follows each update of a cold file, for the two things that decide whether the overlay would
 * shorten it: how many reads it makes one after another, and whether it reads what it has written.
 */
#pragma once

#include "bpf/probe_names.bpf.h"

#define VISIT_SLOTS 4096
/* A program that reads more than this after an open is searching, and cannot be foreseen. */
#define VISIT_MAX_READS 16
#define RECENT_WRITES 4

/* A file, from one open to the next. Its inode has the same number in the overlay and below. */
struct visit {
    __u64 inode_number;
    struct file_key directory;
    __u32 reads, counted_reads;
    bool is_open;
    bool is_update; /* by a partial write to a cold page, or through a mapping */
};

/* Not locked: a race costs a count or two. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, VISIT_SLOTS);
    __type(key, __u32);
    __type(value, struct visit);
} visits SEC(".maps");

struct cold_write {
    __u64 mapping; /* zero once it has been read back */
    __u64 page;
    bool blocked;
};

struct cold_writes {
    struct cold_write recent[RECENT_WRITES];
    __u32 next;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct cold_writes);
} cold_writers SEC(".maps");

static __always_inline struct visit *visit_of(__u64 inode_number)
{
    __u32 slot = inode_number % VISIT_SLOTS;
    struct visit *visit = bpf_map_lookup_elem(&visits, &slot);
    if (visit && visit->inode_number != inode_number)
        *visit = (struct visit){.inode_number = inode_number};
    return visit;
}

/* The reads that came before the write count once it is known that there is one. */
__noinline int advance_visit(__u64 inode_number, __u32 reads, bool is_update)
{
    struct visit *visit = visit_of(inode_number);
    if (!visit)
        return 0;
    visit->reads = min_u64(visit->reads + reads, VISIT_MAX_READS);
    visit->is_update |= is_update;
    __u32 counted = visit->counted_reads ?: 1;
    reads = visit->reads;
    if (!visit->is_open || !visit->is_update || reads <= counted)
        return 0;
    visit->counted_reads = reads;
    struct probe_totals *totals = cpu_totals();
    if (totals)
        count(&totals->all.serial_reads, reads - counted);
    struct file_record *directory = bpf_map_lookup_elem(&directories, &visit->directory);
    if (directory)
        count(&directory->counts.serial_reads, reads - counted);
    return 0;
}

static __always_inline void note_fetch(__u64 inode_number)
{
    advance_visit(inode_number, 1, false);
}

static __always_inline void note_update(__u64 inode_number)
{
    advance_visit(inode_number, 0, true);
}

static __always_inline void note_open(__u64 inode_number, const struct file_key *directory)
{
    struct visit *visit = visit_of(inode_number);
    if (!visit)
        return;
    /* What the overlay fetches while it opens a file belongs to this visit. */
    __u32 reads = overlay_device && !visit->is_open ? visit->reads : 0;
    *visit = (struct visit){inode_number, *directory, reads, .is_open = true};
}

/* A partial write to a page that was not cached. Unless it blocked, the overlay held it. */
__noinline int note_cold_write(__u64 mapping, __u64 page, bool blocked)
{
    struct inode *inode = READ((struct address_space *)mapping, host);
    note_update(READ(inode, i_ino));
    struct cold_writes *writes = bpf_task_storage_get(&cold_writers, bpf_get_current_task_btf(),
                                                      NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (writes)
        writes->recent[writes->next++ % RECENT_WRITES] =
            (struct cold_write){mapping, page, blocked};
    return 0;
}

/* In passthrough, the page was written in another mapping than the one that is being read. */
__noinline int take_cold_write(struct cold_write *write, __u64 inode_number, __u64 first_page,
                               __u64 last_page)
{
    if (!write || !write->mapping || write->page < first_page || write->page > last_page)
        return false;
    struct inode *inode = READ((struct address_space *)write->mapping, host);
    if (READ(inode, i_ino) != inode_number)
        return false;
    write->mapping = 0;
    /* Had the write been held, this read would have had to fetch the page. */
    if (write->blocked)
        note_fetch(inode_number);
    return true;
}

__noinline int count_read_back(__u64 dentry, __u64 writes)
{
    return attribute_counts(dentry, &(struct activity){.read_back = writes});
}

static __always_inline void note_read(__u64 address, __u64 start, __u64 length)
{
    struct file *file = (void *)address;
    struct cold_writes *writes =
        bpf_task_storage_get(&cold_writers, bpf_get_current_task_btf(), NULL, 0);
    if (!writes)
        return;
    struct inode *inode = READ(file, f_inode);
    __u64 inode_number = READ(inode, i_ino), taken = 0;
    for (int i = 0; i < RECENT_WRITES; i++)
        taken += take_cold_write(&writes->recent[i], inode_number, start >> PAGE_SHIFT,
                                 (start + length - 1) >> PAGE_SHIFT);
    if (taken)
        count_read_back((__u64)READ(file, f_path.dentry), taken);
}
