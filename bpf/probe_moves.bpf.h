/*
 * Finds the directories that renames and links join: an overlay's edge between them would make
 * those calls fail. So would the removal of a directory, which joins it to its parent. ext4 has no
 * hook for these, so this goes by the inodes that such a call changes.
 */
#pragma once

#include "bpf/probe_calls.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_MOVES);
    __type(key, struct move_key);
    __type(value, bool);
} moves SEC(".maps");

/* The first directory that the thread's system call has changed, or zeros. */
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct file_key);
} movers SEC(".maps");

static __always_inline struct file_key *current_mover(__u64 flags)
{
    return bpf_task_storage_get(&movers, bpf_get_current_task_btf(), NULL, flags);
}

/* A file stands for the directory that it is in, which is all that a link shows of its origin. */
__noinline int note_moved(__u64 dentry)
{
    struct file_key *first = current_mover(BPF_LOCAL_STORAGE_GET_F_CREATE);
    struct probe_totals *totals = cpu_totals();
    if (!first || !totals || !dentry)
        return 0;
    struct account account = {};
    find_account(dentry, false, &account);
    if (!first->directory)
        *first = account.directory;
    struct move_key move = {{*first, account.directory}};
    if (move.ends[0].directory == move.ends[1].directory &&
        move.ends[0].name_hash == move.ends[1].name_hash)
        return 0;
    if (!bpf_map_lookup_elem(&moves, &move) &&
        bpf_map_update_elem(&moves, &move, &(bool){true}, BPF_ANY) < 0)
        count(&totals->dropped_events, 1);
    return 0;
}

static __always_inline int note_changed(struct inode *inode)
{
    struct system_call call;
    if (is_watched(inode) && read_running_call(&call) && kind_of(&call) == CALL_MOVE)
        note_moved((__u64)inode_dentry(inode));
    return 0;
}

static __always_inline void end_move(void)
{
    struct file_key *first = current_mover(0);
    if (first)
        first->directory = 0;
}

SEC("tp_btf/ext4_mark_inode_dirty")
int BPF_PROG(ext4_changed, struct inode *inode)
{
    return note_changed(inode);
}

/* From fs/xfs/xfs_inode.h. Looking a name up takes the same lock, but shared. */
#define XFS_ILOCK_EXCL (1 << 2)

SEC("tp_btf/xfs_ilock")
int BPF_PROG(xfs_locked, struct xfs_inode *inode, __u32 flags)
{
    return inode && flags & XFS_ILOCK_EXCL ? note_changed(&inode->i_vnode) : 0;
}

SEC("tp_btf/xfs_ilock_nowait")
int BPF_PROG(xfs_locked_at_once, struct xfs_inode *inode, __u32 flags)
{
    return inode && flags & XFS_ILOCK_EXCL ? note_changed(&inode->i_vnode) : 0;
}
