/* The probe's counts for each file, directory and program. */
#pragma once

#include <asm-generic/errno-base.h>

#include "bpf/probe_totals.bpf.h"

#define MAX_NAME_SIZE 256
#define MAX_PATH_DEPTH 32

/* Zero for the file system's own root. */
const volatile __u64 mount_root_inode;
/* Zero without one. An overlay mirrors the whole tree, even if only parts of it are mounted. */
const volatile __u32 overlay_device;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_FILES);
    __type(key, struct file_key);
    __type(value, struct file_record);
} files SEC(".maps");

/* The advice comes from these, so that it holds for more files than can be listed. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_DIRECTORIES);
    __type(key, struct file_key);
    __type(value, struct file_record);
} directories SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_PROGRAMS);
    __type(key, struct program_key);
    __type(value, struct activity);
} programs SEC(".maps");

/* A name is copied before it is known to fit. */
struct file_draft {
    struct file_record record;
    char overflow[MAX_NAME_SIZE];
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, struct file_draft);
} file_drafts SEC(".maps");

/* What the overlay's thread has done since it last answered a request. */
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct activity);
} served SEC(".maps");

bool files_are_full, directories_are_full;
const struct activity no_activity;

/* The records that an event counts for. A key of zeros finds none. */
struct account {
    struct file_key file, directory;
    struct program_key program;
};

static __always_inline bool is_overlay(__u32 device)
{
    return overlay_device && device == overlay_device;
}

/* By name, which unlike a process ID is the same in every namespace. */
static __always_inline bool is_overlay_thread(void)
{
    const char *name = bpf_get_current_task_btf()->group_leader->comm;
    return overlay_device && name[0] == 'b' && name[1] == 'a' && name[2] == 's' && name[3] == 's' &&
           name[4] == 'd' && !name[5];
}

struct path_walk {
    struct dentry *dentry;
    struct file_record *record;
};

static long add_name(__u32 depth, struct path_walk *walk)
{
    struct dentry *dentry = walk->dentry;
    struct file_record *record = walk->record;
    struct inode *inode = READ(dentry, d_inode);
    struct super_block *super_block = READ(dentry, d_sb);
    if (mount_root_inode && READ(super_block, s_dev) == watched_device)
        record->is_complete = READ(inode, i_ino) == mount_root_inode;
    else
        record->is_complete = READ(super_block, s_root) == dentry;
    walk->dentry = READ(dentry, d_parent);
    __u64 used = record->names_length;
    if (record->is_complete || walk->dentry == dentry || used >= PROBE_PATH_SIZE)
        return LOOP_DONE;

    char *end = record->names + used;
    long size = bpf_probe_read_kernel_str(end, MAX_NAME_SIZE, READ(dentry, d_name.name));
    if (size <= 0 || used + size > PROBE_PATH_SIZE)
        return LOOP_DONE;
    record->names_length = used + size;
    return LOOP_ON;
}

static __always_inline struct file_key key_of(struct dentry *dentry)
{
    return (struct file_key){(__u64)READ(dentry, d_parent), READ(dentry, d_name.hash_len)};
}

static __always_inline void add_record(void *table, bool *is_full, struct dentry *dentry)
{
    __u32 only = 0;
    struct file_key key = key_of(dentry);
    if (*is_full || bpf_map_lookup_elem(table, &key))
        return;
    struct file_draft *draft = bpf_map_lookup_elem(&file_drafts, &only);
    if (!draft)
        return;
    struct inode *inode = READ(dentry, d_inode);
    draft->record.names_length = 0;
    draft->record.is_directory = is_directory(inode);
    struct path_walk walk = {dentry, &draft->record};
    bpf_loop(MAX_PATH_DEPTH, add_name, &walk, 0);
    if (bpf_map_update_elem(table, &key, &draft->record, BPF_NOEXIST) == -E2BIG)
        *is_full = true;
}

/* Under the name of the process, since threads are often named after their jobs. */
__noinline int find_program(struct program_key *found)
{
    struct task_struct *leader = bpf_get_current_task_btf()->group_leader;
    struct program_key key;
    for (int i = 0; i < PROBE_PROGRAM_NAME_SIZE; i++)
        key.name[i] = leader->comm[i];
    if (!bpf_map_lookup_elem(&programs, &key))
        bpf_map_update_elem(&programs, &key, &no_activity, BPF_NOEXIST);
    if (found)
        *found = key;
    return 0;
}

/* For the running program, and any dentry. Files that are only opened would crowd out the rest. */
__noinline int find_account(__u64 address, bool lists_file, struct account *account)
{
    struct dentry *dentry = (void *)address;
    if (!account)
        return 0;
    *account = (struct account){};
    find_program(&account->program);
    if (!dentry)
        return 0;
    if (lists_file)
        add_record(&files, &files_are_full, dentry);
    account->file = key_of(dentry);
    struct inode *inode = READ(dentry, d_inode);
    struct dentry *directory = is_directory(inode) ? dentry : READ(dentry, d_parent);
    add_record(&directories, &directories_are_full, directory);
    account->directory = key_of(directory);
    return 0;
}

/* `times` is 1, or -1 to take the counts away. */
__noinline int add_counts(struct activity *sum, const struct activity *more, __s64 times)
{
    for (__u32 i = 0; sum && more && i < sizeof *sum / sizeof(__u64); i++)
        count((__u64 *)sum + i, ((const __u64 *)more)[i] * times);
    return 0;
}

/* Adds to the totals too. */
__noinline int charge(const struct account *account, const struct activity *more)
{
    struct probe_totals *totals = cpu_totals();
    if (!totals || !account || !more)
        return 0;
    struct account keys = *account; /* Linux 6.1 takes no key from a function's argument */
    add_counts(&totals->all, more, 1);
    struct file_record *directory = bpf_map_lookup_elem(&directories, &keys.directory);
    if (directory)
        add_counts(&directory->counts, more, 1);
    struct file_record *file = bpf_map_lookup_elem(&files, &keys.file);
    if (file)
        add_counts(&file->counts, more, 1);
    struct activity *program = bpf_map_lookup_elem(&programs, &keys.program);
    if (program)
        add_counts(program, more, 1);
    if (!file || !program)
        count(&totals->unlisted_writes, more->writes);
    return 0;
}

/* As charge(), for what the running thread does. */
__noinline int charge_own(const struct account *account, const struct activity *more)
{
    charge(account, more);
    if (is_overlay_thread())
        add_counts(bpf_task_storage_get(&served, bpf_get_current_task_btf(), NULL,
                                        BPF_LOCAL_STORAGE_GET_F_CREATE),
                   more, 1);
    return 0;
}

__noinline int attribute_counts(__u64 dentry, const struct activity *more)
{
    struct account account = {};
    find_account(dentry, more && (more->writes || more->mapped_writes), &account);
    return charge_own(&account, more);
}
