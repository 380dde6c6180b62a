/* What programs ask of a BASS overlay. The hooks on FUSE's requests came with Linux 6.12. */
#pragma once

#include "bpf/probe_calls.bpf.h"

#define MAX_REQUESTS 4096
#define MAX_NODES 16384

/* From FUSE's protocol. */
#define FUSE_RELEASE 18
#define FUSE_FSYNC 20
#define FUSE_RELEASEDIR 29
#define FUSE_FSYNCDIR 30

struct fuse_wait {
    struct account account;
    __u64 sent_ns;
};

struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, MAX_REQUESTS);
    __type(key, __u64);
    __type(value, struct fuse_wait);
} fuse_waits SEC(".maps");

struct node_key {
    __u64 device, id;
};

/* The files that earlier requests were found to be for. */
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, MAX_NODES);
    __type(key, struct node_key);
    __type(value, struct account);
} nodes SEC(".maps");

/* The pages that a thread's system call has added to the cache above the overlay. */
struct added_pages {
    __u64 mapping;
    __u64 first, end;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct added_pages);
} added_pages SEC(".maps");

static __always_inline struct added_pages *current_added_pages(__u64 flags)
{
    if (!overlay_device)
        return NULL;
    return bpf_task_storage_get(&added_pages, bpf_get_current_task_btf(), NULL, flags);
}

SEC("tp_btf/mm_filemap_add_to_page_cache")
int BPF_PROG(overlay_page_added, struct folio *folio)
{
    if (!folio)
        return 0;
    struct address_space *mapping = READ(folio, mapping);
    if (!is_overlay(inode_device(READ(mapping, host))))
        return 0;
    struct added_pages *added = current_added_pages(BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!added)
        return 0;
    __u64 index = READ(folio, index);
    if (added->mapping != (__u64)mapping)
        *added = (struct added_pages){(__u64)mapping, .first = index};
    added->end = index + folio_pages(folio, folio_flags(folio));
    return 0;
}

/* Whether the page was missing when the running system call began. */
static __always_inline bool was_uncached(__u64 mapping, __u64 page)
{
    struct added_pages *added = current_added_pages(0);
    return added && added->mapping == mapping && page >= added->first && page < added->end;
}

static __always_inline void forget_uncached(void)
{
    struct added_pages *added = current_added_pages(0);
    if (added)
        added->mapping = 0;
}

static __always_inline bool is_node(struct dentry *dentry, const struct node_key *node)
{
    struct inode *inode = READ(dentry, d_inode);
    return inode_device(inode) == node->device &&
           READ((struct fuse_inode *)inode, nodeid) == node->id;
}

/* A request has only a number for its file: try the caller's path, then its first argument. */
static __always_inline struct dentry *find_node(const struct node_key *node)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct nameidata *walk = READ(task, nameidata);
    struct dentry *dentry = walk ? READ(walk, path.dentry) : NULL;
    if (dentry && is_node(dentry, node))
        return dentry;

    struct file *file = file_of_running_call();
    dentry = file ? READ(file, f_path.dentry) : NULL;
    return dentry && is_node(dentry, node) ? dentry : NULL;
}

/* As a number: the verifier lets no program hash a pointer. */
static __always_inline __u64 request_key(__u64 *context)
{
    __u64 key = 0;
    bpf_probe_read_kernel(&key, sizeof key, context);
    return key;
}

SEC("tp_btf/fuse_request_send")
int BPF_PROG(fuse_sent, struct fuse_req *request)
{
    if (!request)
        return 0;
    struct node_key node = {fuse_request_device(request), READ(request, in.h.nodeid)};
    if (!is_overlay(node.device))
        return 0;

    struct fuse_wait wait = {};
    struct dentry *dentry = find_node(&node);
    find_account((__u64)dentry, true, &wait.account);
    struct account *known = bpf_map_lookup_elem(&nodes, &node);
    if (known && !dentry) {
        wait.account.file = known->file;
        wait.account.directory = known->directory;
    } else if (known) {
        *known = wait.account;
    } else if (dentry) {
        bpf_map_update_elem(&nodes, &node, &wait.account, BPF_ANY);
    }
    charge(&wait.account, &(struct activity){.fuse_requests = 1});
    __u64 key = request_key((__u64 *)ctx);
    wait.sent_ns = bpf_ktime_get_ns();
    bpf_map_update_elem(&fuse_waits, &key, &wait, BPF_ANY);
    return 0;
}

/* Moves what the running thread of the overlay did to the program that it did it for. */
static __always_inline __u64 hand_back_waits(const struct program_key *requester)
{
    struct activity *done = bpf_task_storage_get(&served, bpf_get_current_task_btf(), NULL, 0);
    if (!done)
        return 0;
    struct program_key server = {};
    find_program(&server);
    add_counts(bpf_map_lookup_elem(&programs, &server), done, -1);
    add_counts(bpf_map_lookup_elem(&programs, requester), done, 1);
    __u64 waited_ns = done->cold_read_ns + done->sync_ns;
    *done = (struct activity){};
    return waited_ns;
}

/* It runs in the thread that answers. */
SEC("tp_btf/fuse_request_end")
int BPF_PROG(fuse_answered, struct fuse_req *request)
{
    if (!request || !is_overlay(fuse_request_device(request)))
        return 0;
    __u64 key = request_key((__u64 *)ctx);
    struct fuse_wait *wait = bpf_map_lookup_elem(&fuse_waits, &key);
    if (!wait)
        return 0;
    __u64 rest_ns = bpf_ktime_get_ns() - wait->sent_ns;
    rest_ns -= min_u64(rest_ns, hand_back_waits(&wait->account.program));

    __u32 opcode = READ(request, in.h.opcode);
    bool is_sync = opcode == FUSE_FSYNC || opcode == FUSE_FSYNCDIR;
    if (opcode != FUSE_RELEASE && opcode != FUSE_RELEASEDIR) /* nobody waits for those */
        charge(&wait->account, &(struct activity){.sync_ns = is_sync ? rest_ns : 0,
                                                  .fuse_ns = is_sync ? 0 : rest_ns});
    bpf_map_delete_elem(&fuse_waits, &key);
    return 0;
}
