/* Times cold reads and syncs. The time that a thread spends waiting for a CPU is left out. */
#pragma once

#include "bpf/probe_calls.bpf.h"
#include "bpf/probe_updates.bpf.h"

enum wait {
    WAIT_NONE,
    WAIT_FOLIO,   /* a read into the page cache: whenever the thread sleeps while it is locked */
    WAIT_IN_CALL, /* a direct read, or one of metadata: until the system call returns */
    WAIT_WRITE,   /* the read of a blocked write, whose time is counted with the write */
    WAIT_SYNC,
};

struct waiter {
    enum wait wait;
    struct account account;
    __u64 folio;
    __u64 read_inode, read_end; /* where a sequential read would go on */
    __u64 queued_ns;            /* zero after the first wake-up */
    __u64 asleep_since_ns;
    __u64 sync_began_ns;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct waiter);
} waiters SEC(".maps");

static __always_inline struct waiter *current_waiter(__u64 flags)
{
    return bpf_task_storage_get(&waiters, bpf_get_current_task_btf(), NULL, flags);
}

__noinline int count_cold_read(const struct account *account)
{
    return charge_own(account, &(struct activity){.cold_reads = 1});
}

/* Metadata has no inode. Only a buffered read has a folio; the others' offset is the device's. */
__noinline int begin_cold_read(__u64 address, __u64 offset, __u64 length, __u64 folio)
{
    struct inode *inode = (void *)address;
    struct waiter *waiter = current_waiter(BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!waiter || waiter->wait == WAIT_SYNC)
        return 0;
    find_account(inode ? (__u64)inode_dentry(inode) : 0, true, &waiter->account);
    waiter->wait = folio ? WAIT_FOLIO : WAIT_IN_CALL;
    waiter->folio = folio;

    bool goes_on = inode && waiter->read_inode == address && waiter->read_end == offset;
    if (inode) {
        waiter->read_inode = address;
        waiter->read_end = offset + length;
    }
    if (goes_on) /* and is not timed: the thread may be woken by the read before it */
        return 0;
    waiter->queued_ns = bpf_ktime_get_ns();
    count_cold_read(&waiter->account);
    if (inode)
        note_fetch(READ(inode, i_ino));
    return 0;
}

static __always_inline void begin_read_for_write(void)
{
    struct waiter *waiter = current_waiter(BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (waiter) {
        waiter->wait = WAIT_WRITE;
        waiter->queued_ns = bpf_ktime_get_ns();
    }
}

__noinline int end_waits_of_call(void)
{
    struct waiter *waiter = current_waiter(0);
    if (!waiter || waiter->wait == WAIT_FOLIO)
        return 0;
    if (waiter->wait == WAIT_SYNC)
        charge_own(&waiter->account,
                   &(struct activity){.sync_ns = unqueued_time_ns() - waiter->sync_began_ns});
    waiter->wait = WAIT_NONE;
    return 0;
}

__noinline int begin_sync(__u64 dentry)
{
    struct account account = {};
    find_account(dentry, true, &account);
    charge_own(&account, &(struct activity){.syncs = 1});

    if (is_kernel_thread()) /* no return from a system call would end the wait */
        return 0;
    struct waiter *waiter = current_waiter(BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (waiter && waiter->wait != WAIT_SYNC) {
        waiter->wait = WAIT_SYNC;
        waiter->account = account;
        waiter->sync_began_ns = unqueued_time_ns();
    }
    return 0;
}

/* A page fault has no hook at its end, so reads are timed by the sleeps that they cause. */
SEC("tp_btf/sched_switch")
int BPF_PROG(thread_sleeps, bool is_preempted, struct task_struct *task)
{
    struct waiter *waiter = is_preempted || !task ? NULL : current_waiter(0);
    if (!waiter)
        return 0;
    waiter->asleep_since_ns = 0;
    if (waiter->wait == WAIT_NONE || waiter->wait == WAIT_SYNC ||
        !BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait))
        return 0;
    if (waiter->wait != WAIT_FOLIO ||
        folio_flags((struct folio *)waiter->folio) & KERNEL_BIT(pageflags, PG_locked))
        waiter->asleep_since_ns = bpf_ktime_get_ns();
    return 0;
}

__noinline int count_read_time(__u64 read_ns)
{
    struct probe_totals *totals = cpu_totals();
    __u32 bucket = bucket_of(read_ns, SHORTEST_READ_US * 1000, 2, READ_TIME_BUCKETS);
    if (totals)
        count(&totals->read_times[bucket], 1);
    return 0;
}

SEC("tp_btf/sched_wakeup")
int BPF_PROG(thread_wakes, struct task_struct *task)
{
    struct waiter *waiter = task ? bpf_task_storage_get(&waiters, task, NULL, 0) : NULL;
    if (!waiter || !waiter->asleep_since_ns)
        return 0;
    __u64 now_ns = bpf_ktime_get_ns();
    struct activity more = {.cold_read_ns = now_ns - waiter->asleep_since_ns};
    waiter->asleep_since_ns = 0;
    if (waiter->queued_ns)
        count_read_time(now_ns - waiter->queued_ns);
    waiter->queued_ns = 0;
    if (waiter->wait == WAIT_WRITE)
        return 0;
    charge(&waiter->account, &more);
    add_counts(bpf_task_storage_get(&served, task, NULL, 0), &more, 1);
    return 0;
}
