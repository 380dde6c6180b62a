/* Counts the calls that the library of `bassctl run` would make quicker. */
#pragma once

#include "bpf/probe_calls.bpf.h"

#define MAX_DESCRIPTORS 16384
#define MAX_SYNCED_FILES 4096

/* As in common/ring.h, preload/access_pattern.c and agent/files/rings.c. */
#define RING_MAX_WRITE 4095
#define RING_MAX_READ 4096
#define WRITES_FOR_GRANT 16
#define MAX_FAILURES 12
#define GOOD_SAVINGS 64
#define MIN_SCORE (-1024)
#define BYTES_PER_REQUEST 16384
#define WINDOW_NS 10000000

/* The ring takes no write with any of these. They differ from one processor to another. */
const volatile __u32 ringless_flags;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_FILES);
    __type(key, struct use_key);
    __type(value, struct preload_counts);
} preload_uses SEC(".maps");

/* What the library and bassd would know of it. Not locked: a race costs a count or two. */
struct descriptor {
    __u64 window_end_ns;            /* zero once something has closed the window */
    __s32 score, failures, savings; /* as in struct access_pattern */
    bool has_grant;
    bool was_synced;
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

static __always_inline bool may_have_ring(struct file *file)
{
    struct inode *inode = READ(file, f_inode);
    struct address_space *mapping = READ(inode, i_mapping);
    return !(READ(file, f_flags) & ringless_flags) && count_opens(inode) == 1 &&
           READ(mapping, i_mmap_writable.counter) <= 0;
}

/* After a refusal, and at the end of a grant. */
static __always_inline void start_over(struct descriptor *descriptor)
{
    __s32 failures = descriptor->savings >= GOOD_SAVINGS ? 0 : descriptor->failures + 1;
    *descriptor = (struct descriptor){.failures = min_u64(failures, MAX_FAILURES),
                                      .was_synced = descriptor->was_synced};
}

/* A call that leaves pages in the kernel's cache, which no grant outlasts. */
static __always_inline void note_caching(struct descriptor *descriptor, __u64 length)
{
    __s32 score = descriptor->score - 1 - (__s32)(length / BYTES_PER_REQUEST);
    if (descriptor->has_grant)
        start_over(descriptor);
    else
        descriptor->score = score > MIN_SCORE ? score : MIN_SCORE;
}

/* Returns whether a small write has a grant, or gets one. */
static __always_inline bool has_or_gets_grant(struct descriptor *descriptor, struct file *file)
{
    if (!descriptor->has_grant && ++descriptor->score < WRITES_FOR_GRANT << descriptor->failures)
        return false;
    if (!may_have_ring(file)) {
        start_over(descriptor);
        return false;
    }
    if (!descriptor->has_grant)
        descriptor->score = 0;
    descriptor->has_grant = true;
    return true;
}

/* Returns whether a write finds a window open. If not, it is the ordinary one that opens it. */
static __always_inline bool finds_window(struct descriptor *descriptor, __u64 blocked_ns)
{
    /* On an overlay it would not have waited for the disk, so that time is given back. */
    __u64 now_ns = bpf_ktime_get_ns(), end_ns = descriptor->window_end_ns + blocked_ns;
    bool is_open = now_ns < end_ns;
    descriptor->window_end_ns = is_open ? min_u64(end_ns, now_ns + WINDOW_NS) : now_ns + WINDOW_NS;
    return is_open;
}

__noinline int note_write_for_ring(__u64 address, __u64 start, __u64 length, __u64 blocked_ns)
{
    struct file *file = (void *)address;
    struct inode *inode = READ(file, f_inode);
    /* The write is done, so one that ends at the file's end may have been an append. */
    bool overwrites = start + length < (__u64)READ(inode, i_size);
    struct descriptor *descriptor = descriptor_of(address, overwrites && length <= RING_MAX_WRITE);
    if (!descriptor)
        return 0;
    if (length > RING_MAX_WRITE) {
        note_caching(descriptor, length);
    } else if (has_or_gets_grant(descriptor, file) && finds_window(descriptor, blocked_ns) &&
               overwrites) {
        descriptor->savings += descriptor->savings < GOOD_SAVINGS;
        descriptor->score += descriptor->score < GOOD_SAVINGS;
        count_preload_use(address, 1, 0, 0);
    }
    return 0;
}

__noinline int note_read_for_ring(__u64 address, __u64 length)
{
    struct descriptor *descriptor = descriptor_of(address, false);
    if (!descriptor)
        return 0;
    if (!descriptor->has_grant || length > RING_MAX_READ) {
        note_caching(descriptor, length);
        return 0;
    }
    if (--descriptor->score < -WRITES_FOR_GRANT)
        start_over(descriptor);
    return count_preload_use(address, 0, 1, 0);
}

/* A look at the attributes closes the window. */
static __always_inline void note_stat_for_ring(__u64 address)
{
    struct descriptor *descriptor = descriptor_of(address, false);
    if (descriptor)
        descriptor->window_end_ns = 0;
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
