/*
 * The few kernel types that the programs read. Only the names count: each access is relocated at
 * load time (CO-RE). A name with three underscores is an older layout of the same type.
 */
#pragma once

#include <linux/types.h>

/* Macros in the kernel, so not in its BTF. */
#define REQ_OP_MASK 0xff
#define REQ_OP_READ 0
#define REQ_OP_WRITE 1
#define IOMAP_MAPPED 2
#define IOMAP_F_SHARED (1 << 2)
#define IOMAP_WRITE (1 << 0)
#define IOMAP_ZERO (1 << 1)
#define IOMAP_FAULT (1 << 3)
#define IOMAP_DIRECT (1 << 4)
#define IOMAP_UNSHARE (1 << 7)
#define PF_KTHREAD 0x00200000
#define TASK_RUNNING 0
#define INODE_TYPE_MASK 0170000
#define INODE_DIRECTORY 0040000
#define INODE_BLOCK_DEVICE 0060000
#define INODE_REGULAR 0100000
#define IOPRIO_CLASS_SHIFT 13
#define IOPRIO_CLASS_IDLE 3

/* The values come from the running kernel, through KERNEL_BIT(). */
enum pageflags {
    PG_locked,
    PG_writeback,
    PG_dirty,
    PG_head
};
enum req_flag_bits {
    __REQ_META,
    __REQ_IDLE,
    __REQ_RAHEAD
};
enum bh_state_bits {
    BH_Dirty,
    BH_New,
    BH_Delay,
    BH_Unwritten
};

enum special_kfunc_type {
    KF_bpf_rdonly_cast
};

#define KERNEL_BIT(type, name) (1ULL << bpf_core_enum_value(enum type, name))

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct range {
    __u64 start;
};

struct super_block {
    __u32 s_dev;
    struct dentry *s_root;
};

struct xa_node {
    unsigned char shift;
    void *slots[64];
};

struct xarray {
    void *xa_head;
};

typedef struct {
    int counter;
} atomic_t;

struct address_space {
    struct inode *host;
    struct xarray i_pages;
    atomic_t i_mmap_writable;
};

struct hlist_head {
    void *first;
};

struct inode {
    __u16 i_mode;
    struct super_block *i_sb;
    struct address_space *i_mapping;
    unsigned long i_ino;
    unsigned int i_nlink;
    __s64 i_size;
    __u8 i_blkbits;
    struct hlist_head i_dentry;
    atomic_t i_writecount, i_readcount;
};

struct xfs_inode {
    struct inode i_vnode;
};

struct path {
    struct dentry *dentry;
};

struct file {
    struct inode *f_inode;
    struct path f_path;
    unsigned int f_flags;
    __s64 f_pos;
};

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};

struct files_struct {
    struct fdtable *fdt;
};

struct nameidata {
    struct path path;
};

struct hlist_node {
    struct hlist_node *next;
};

struct qstr {
    __u64 hash_len;
    const unsigned char *name;
};

struct dentry {
    struct dentry *d_parent;
    struct qstr d_name;
    struct inode *d_inode;
    struct super_block *d_sb;
    struct hlist_node d_alias;
};

struct dentry___6_1 {
    union {
        struct hlist_node d_alias;
    } d_u;
};

struct task_io_accounting {
    __u64 syscw;
};

struct sched_info {
    __u64 run_delay;
};

struct io_context {
    unsigned short ioprio;
};

struct mm_struct {
    unsigned long start_code, end_code;
};

struct task_struct {
    unsigned int flags;
    struct mm_struct *mm;
    unsigned int in_iowait : 1;
    struct sched_info sched_info;
    struct files_struct *files;
    struct nameidata *nameidata;
    struct task_struct *group_leader;
    char comm[16];
    struct io_context *io_context;
    struct task_io_accounting ioac;
};

struct pt_regs___x86 {
    unsigned long orig_ax, di, r10, ip;
};

struct pt_regs___arm64 {
    __u64 regs[31];
    __u64 pc, orig_x0;
    __s32 syscallno;
};

struct page {
    unsigned long private;
};

struct folio {
    struct address_space *mapping;
    unsigned long index;
    void *private;
    unsigned long _flags_1;
};

struct folio___6_1 {
    unsigned char _folio_order;
};

struct buffer_head {
    unsigned long b_state;
    struct buffer_head *b_this_page;
};

struct iomap_folio_state {
    unsigned long state[1];
};

struct iomap {
    __u64 length;
    __u16 type;
    __u16 flags;
};

struct iomap_iter {
    struct inode *inode;
    __s64 pos;
    __u64 len;
    __s64 iter_start_pos;
    unsigned int flags;
    struct iomap iomap;
};

struct iomap_iter___6_1 {
    __s64 processed;
};

struct block_device {
    __u32 bd_dev;
};

struct bio_vec {
    struct page *bv_page;
    unsigned int bv_len;
    unsigned int bv_offset;
};

struct bvec_iter {
    __u64 bi_sector;
    unsigned int bi_size;
    unsigned int bi_idx;
    unsigned int bi_offset;
};

struct bvec_iter___6_1 {
    unsigned int bi_bvec_done;
};

struct bio {
    struct block_device *bi_bdev;
    unsigned int bi_opf;
    struct bio_vec *bi_io_vec;
    struct bvec_iter bi_iter;
};

struct fuse_inode {
    __u64 nodeid;
};

struct fuse_conn {
    __u32 dev;
};

struct fuse_chan {
    struct fuse_conn *conn;
};

struct fuse_mount {
    struct fuse_conn *fc;
};

struct fuse_in_header {
    __u32 opcode;
    __u64 nodeid;
};

struct fuse_req {
    struct {
        struct fuse_in_header h;
    } in;
    struct fuse_chan *chan;
};

struct fuse_req___6_12 {
    struct fuse_mount *fm;
};

#pragma clang attribute pop
