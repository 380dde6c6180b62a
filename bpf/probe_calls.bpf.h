/* What a thread's system call is, and which file it is for. */
#pragma once

#include "bpf/probe_names.bpf.h"

/* The numbers differ from one processor to another. */
const volatile __u8 call_kinds[CALL_NUMBERS];

static __always_inline enum call_kind kind_of(const struct system_call *call)
{
    __u64 number = call->number;
    barrier_var(number); /* or the compiler checks one copy and indexes with another */
    return number < CALL_NUMBERS ? call_kinds[number] : CALL_OTHER;
}

/* A thread of the kernel makes no system calls. */
static __always_inline bool is_kernel_thread(void)
{
    return bpf_get_current_task_btf()->flags & PF_KTHREAD;
}

static __always_inline bool read_running_call(struct system_call *call)
{
    return !is_kernel_thread() &&
           read_system_call(bpf_task_pt_regs(bpf_get_current_task_btf()), call);
}

/* NULL unless `fd` is open on the watched file system, or on its overlay. */
static __always_inline struct file *watched_file(__u32 fd)
{
    struct file *file = open_file(fd);
    if (!file)
        return NULL;
    __u32 device = inode_device(READ(file, f_inode));
    return device == watched_device || is_overlay(device) ? file : NULL;
}

/* The watched file that the running call has as its first argument, or NULL. */
static __always_inline struct file *file_of_running_call(void)
{
    struct system_call call;
    return read_running_call(&call) ? watched_file(call.first_argument) : NULL;
}
