/* The accessors to the kernel that only the probe needs. */
#pragma once

#include "bpf/kernel.bpf.h"

/* A clock that stands still while the running task waits for a CPU, given CONFIG_SCHED_INFO. */
static __always_inline __u64 unqueued_time_ns(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    bool is_known = bpf_core_field_exists(task->sched_info.run_delay);
    return bpf_ktime_get_ns() - (is_known ? task->sched_info.run_delay : 0);
}

struct system_call {
    __u64 number;
    __u64 first_argument, fourth_argument;
};

/* Valid until the call returns. False on other processors than x86 and arm64. */
static __always_inline bool read_system_call(__u64 registers, struct system_call *call)
{
    struct pt_regs___x86 *x86 = (void *)registers;
    struct pt_regs___arm64 *arm = (void *)registers;
    if (bpf_core_field_exists(x86->r10))
        *call = (struct system_call){READ(x86, orig_ax), READ(x86, di), READ(x86, r10)};
    else if (bpf_core_field_exists(arm->orig_x0))
        *call = (struct system_call){READ(arm, syscallno), READ(arm, orig_x0), READ(arm, regs[3])};
    else
        return false;
    return true;
}

/* Whether the running system call was made by the program's own code, and not by a library's. */
static __always_inline bool is_call_from_executable(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct pt_regs___x86 *x86 = (void *)bpf_task_pt_regs(task);
    struct pt_regs___arm64 *arm = (void *)x86;
    __u64 caller = 0;
    if (bpf_core_field_exists(x86->r10))
        caller = READ(x86, ip);
    else if (bpf_core_field_exists(arm->orig_x0))
        caller = READ(arm, pc);
    struct mm_struct *memory = READ(task, mm);
    return caller >= READ(memory, start_code) && caller < READ(memory, end_code);
}

/* What the running task has open as `fd`, or NULL. */
static __always_inline struct file *open_file(__u32 fd)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct files_struct *files = READ(task, files);
    struct fdtable *table = READ(files, fdt);
    if (fd >= READ(table, max_fds))
        return NULL;
    return (struct file *)read_word((__u64)READ(table, fd) + fd * sizeof(long));
}

static __always_inline __u32 inode_device(struct inode *inode)
{
    struct super_block *super_block = READ(inode, i_sb);
    return READ(super_block, s_dev);
}

static __always_inline bool is_directory(struct inode *inode)
{
    return (READ(inode, i_mode) & INODE_TYPE_MASK) == INODE_DIRECTORY;
}

/* Read-only opens are counted only with CONFIG_FILE_LOCKING. */
static __always_inline int count_opens(struct inode *inode)
{
    bool counts_readers = bpf_core_field_exists(inode->i_readcount);
    return READ(inode, i_writecount.counter) +
           (counts_readers ? READ(inode, i_readcount.counter) : 0);
}

static __always_inline __u32 fuse_request_device(struct fuse_req *request)
{
    struct fuse_req___6_12 *old = (void *)request;
    struct fuse_conn *connection;
    if (bpf_core_field_exists(old->fm)) {
        struct fuse_mount *mount = READ(old, fm);
        connection = READ(mount, fc);
    } else {
        struct fuse_chan *channel = READ(request, chan);
        connection = READ(channel, conn);
    }
    return READ(connection, dev);
}

static __always_inline bool bio_is_readahead(struct bio *bio)
{
    return bio->bi_opf & KERNEL_BIT(req_flag_bits, __REQ_RAHEAD);
}
