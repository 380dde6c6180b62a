/* The probe's counts for each file and each program. */
#pragma once

#include <asm-generic/errno-base.h>

#include "bpf/probe_totals.bpf.h"

#define MAX_NAME_SIZE 256
#define MAX_PATH_DEPTH 32

const volatile __u64 mount_root_inode;

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_FILES);
    __type(key, struct file_key);
    __type(value, struct file_record);
} files SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROBE_MAX_PROGRAMS);
    __type(key, struct program_key);
    __type(value, struct write_counts);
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

bool files_are_full;

struct path_walk {
    struct dentry *dentry;
    struct file_record *record;
};

static long add_name(__u32 depth, struct path_walk *walk)
{
    struct dentry *dentry = walk->dentry;
    struct file_record *record = walk->record;
    struct inode *inode = READ(dentry, d_inode);
    record->is_complete = READ(inode, i_ino) == mount_root_inode;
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

static __always_inline struct file_record *add_file(struct dentry *dentry, struct file_key *key)
{
    __u32 only = 0;
    struct file_draft *draft = bpf_map_lookup_elem(&file_drafts, &only);
    if (!draft || files_are_full)
        return NULL;
    draft->record.names_length = 0;
    struct path_walk walk = {dentry, &draft->record};
    bpf_loop(MAX_PATH_DEPTH, add_name, &walk, 0);
    if (bpf_map_update_elem(&files, key, &draft->record, BPF_NOEXIST) == -E2BIG)
        files_are_full = true;
    return bpf_map_lookup_elem(&files, key);
}

static __always_inline struct write_counts *file_counts(struct dentry *dentry)
{
    if (!dentry)
        return NULL;
    struct file_key key = {
        .directory = (__u64)READ(dentry, d_parent),
        .name_hash = READ(dentry, d_name.hash_len),
    };
    struct file_record *record = bpf_map_lookup_elem(&files, &key);
    if (!record)
        record = add_file(dentry, &key);
    return record ? &record->counts : NULL;
}

/* Under the name of the process, since threads are often named after their jobs. */
static __always_inline struct write_counts *program_counts(void)
{
    struct task_struct *leader = bpf_get_current_task_btf()->group_leader;
    struct program_key key;
    for (int i = 0; i < PROBE_PROGRAM_NAME_SIZE; i++)
        key.name[i] = leader->comm[i];
    struct write_counts *counts = bpf_map_lookup_elem(&programs, &key);
    if (counts)
        return counts;
    bpf_map_update_elem(&programs, &key, &(struct write_counts){}, BPF_NOEXIST);
    return bpf_map_lookup_elem(&programs, &key);
}

__noinline int add_counts(struct write_counts *sum, const struct write_counts *more)
{
    if (!sum || !more)
        return 0;
    count(&sum->writes, more->writes);
    count(&sum->bytes, more->bytes);
    count(&sum->partial_writes, more->partial_writes);
    count(&sum->blocked_writes, more->blocked_writes);
    count(&sum->blocked_ns, more->blocked_ns);
    return 0;
}

/* Adds to the totals, the file and the current program. */
__noinline int attribute_counts(__u64 dentry, const struct write_counts *more)
{
    struct probe_totals *totals = cpu_totals();
    if (!totals || !more)
        return 0;
    struct write_counts *file = file_counts((struct dentry *)dentry);
    struct write_counts *program = program_counts();
    add_counts(&totals->all, more);
    add_counts(file, more);
    add_counts(program, more);
    if (!file || !program)
        count(&totals->unlisted_writes, more->writes);
    return 0;
}
