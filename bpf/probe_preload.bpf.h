/* Counts the calls that the library of `bassctl run` would make quicker. */
#pragma once

#include "bpf/probe_calls.bpf.h"

#define MAX_DESCRIPTORS 16384
#define MAX_SYNCED_FILES 4096

/* As in preload/access_pattern.c: what a write must be for the ring, and how long reads and writes
 * count. */
#define RING_WRITE_LIMIT_BYTES 4096
#define WRITES_BEFORE_RING 16
#define LEAST_WRITE_LEAD (-1024)
#define MOST_WRITE_LEAD 96

/* The ring takes no write with any of these. They differ from one processor to another. */
const volatile __u32 ringless_flags;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_FILES);
    __type(key, struct use_key);
    __type(value, struct preload_counts);
} preload_uses SEC(".maps");

/* Not locked: a race costs a count or two. */
struct descriptor {
    __s32 write_lead; /* the writes that suit the ring, less the reads and other writes */
    __u32 was_synced;
};

/* By the address of the open file. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, MAX_DESCRIPTORS);
    __type(key, __u64);
    __type(value, struct descriptor);
} descriptors SEC(".maps");

/* By the address of an inode: when a sync of it last returned. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, MAX_SYNCED_FILES);
    __type(key, __u64);
    __type(value, __u64);
} sync_ends_ns SEC(".maps");

struct syncer {
    __u64 slept_ns;        /* first, in the running write or sync; or zero */
    __u64 contended_inode; /* another thread's sync of it returned during one of those calls */
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct syncer);
} syncers SEC(".maps");

__noinline int count_preload_use(__u64 address, __u64 ring_writes, __u64 ring_reads,
                                 __u64 overlapping_syncs)
{
    if (is_call_from_executable()) /* as in Go, or a static program: no library sees it */
        return 0;
    struct dentry *dentry = READ((struct file *)address, f_path.dentry);
    struct use_key key = {.file = key_of(dentry)};
    find_program(&key.program);
    struct preload_counts *counts = bpf_map_lookup_elem(&preload_uses, &key);
    if (!counts) {
        add_record(&files, &files_are_full, dentry);
        bpf_map_update_elem(&preload_uses, &key, &(struct preload_counts){}, BPF_NOEXIST);
        counts = bpf_map_lookup_elem(&preload_uses, &key);
    }
    if (!counts)
        return 0;
    count(&counts->ring_writes, ring_writes);
    count(&counts->ring_reads, ring_reads);
    count(&counts->overlapping_syncs, overlapping_syncs);
    return 0;
}

/* The address may have been that of a file which is now closed. */
static __always_inline void forget_descriptor(__u64 address)
{
    bpf_map_delete_elem(&descriptors, &address);
}

static __always_inline struct descriptor *descriptor_of(__u64 address, bool may_add)
{
    struct descriptor *known = bpf_map_lookup_elem(&descriptors, &address);
    if (known || !may_add)
        return known;
    bpf_map_update_elem(&descriptors, &address, &(struct descriptor){}, BPF_NOEXIST);
    return bpf_map_lookup_elem(&descriptors, &address);
}

/* The write is done, so one that ends at the file's end may have been an append. */
static __always_inline bool suits_ring(struct file *file, __u64 start, __u64 length)
{
    struct inode *inode = READ(file, f_inode);
    struct address_space *mapping = READ(inode, i_mapping);
    return length < RING_WRITE_LIMIT_BYTES && start + length < (__u64)READ(inode, i_size) &&
           !(READ(file, f_flags) & ringless_flags) && count_opens(inode) == 1 &&
           READ(mapping, i_mmap_writable.counter) <= 0;
}

/* Returns whether the descriptor would have had a ring. */
static __always_inline bool move_write_lead(struct descriptor *descriptor, int step)
{
    __s32 lead = descriptor->write_lead;
    if (lead + step >= LEAST_WRITE_LEAD && lead + step <= MOST_WRITE_LEAD)
        descriptor->write_lead = lead + step;
    return lead >= WRITES_BEFORE_RING;
}

__noinline int note_write_for_ring(__u64 address, __u64 start, __u64 length)
{
    bool suits = suits_ring((struct file *)address, start, length);
    struct descriptor *descriptor = descriptor_of(address, suits);
    if (descriptor && move_write_lead(descriptor, suits ? 1 : -1) && suits)
        count_preload_use(address, 1, 0, 0);
    return 0;
}

__noinline int note_read_for_ring(__u64 address)
{
    struct descriptor *descriptor = descriptor_of(address, false);
    if (descriptor && move_write_lead(descriptor, -1))
        count_preload_use(address, 0, 1, 0);
    return 0;
}

/* The library leaves a descriptor's first sync to the kernel. */
static __always_inline void note_sync_for_sharing(__u64 address, bool overlaps)
{
    struct descriptor *descriptor = descriptor_of(address, true);
    if (!descriptor)
        return;
    if (descriptor->was_synced && overlaps)
        count_preload_use(address, 0, 0, 1);
    descriptor->was_synced = true;
}

static __always_inline struct syncer *current_syncer(__u64 flags)
{
    return bpf_task_storage_get(&syncers, bpf_get_current_task_btf(), NULL, flags);
}

/* On an overlay, these calls wait for the lock that a sync of their file holds. */
static __always_inline bool takes_turns_with_syncs(enum call_kind kind)
{
    return kind == CALL_SYNC || kind == CALL_WRITE || kind == CALL_WRITE_AT;
}

/*
 * Below an overlay the syncs of a file come one at a time, so they overlap only as system calls.
 * A hook at the start of every call would cost more than this one.
 */
SEC("tp_btf/sched_switch")
int BPF_PROG(syncer_sleeps, bool is_preempted, struct task_struct *task, struct task_struct *next,
             unsigned int state)
{
    struct system_call call;
    if (is_preempted || state == TASK_RUNNING || !read_running_call(&call) ||
        !takes_turns_with_syncs(kind_of(&call)) || !watched_file(call.first_argument) ||
        is_overlay_thread())
        return 0;
    struct syncer *syncer = current_syncer(BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (syncer && !syncer->slept_ns)
        syncer->slept_ns = bpf_ktime_get_ns();
    return 0;
}

__noinline int end_write_or_sync(__u32 fd, bool is_sync)
{
    struct syncer *syncer = current_syncer(0);
    if (!syncer || !syncer->slept_ns)
        return 0;
    __u64 slept_ns = syncer->slept_ns;
    syncer->slept_ns = 0;
    struct file *file = watched_file(fd);
    struct inode *inode = file ? READ(file, f_inode) : NULL;
    if (!inode || is_directory(inode))
        return 0;

    __u64 address = (__u64)inode, now_ns = bpf_ktime_get_ns();
    __u64 *last_end_ns = bpf_map_lookup_elem(&sync_ends_ns, &address);
    if (last_end_ns && *last_end_ns > slept_ns)
        syncer->contended_inode = address;
    if (!is_sync)
        return 0;
    if (last_end_ns)
        *last_end_ns = now_ns;
    else
        bpf_map_update_elem(&sync_ends_ns, &address, &now_ns, BPF_ANY);
    note_sync_for_sharing((__u64)file, syncer->contended_inode == address);
    syncer->contended_inode = 0;
    return 0;
}
