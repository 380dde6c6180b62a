/*
 * The few kernel types that the programs read, relocated at load time (CO-RE), and one accessor
 * for each way in which kernels differ. A name with three underscores is a variant of a type.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

/* BPF_PROG() hands each hook a context that most have no use for. */
#pragma clang diagnostic ignored "-Wunused-parameter"

#define PAGE_SHIFT 12
#define PAGE_SIZE (1U << PAGE_SHIFT)
#define SECTOR_SHIFT 9
#define SECTORS_PER_PAGE (PAGE_SIZE >> SECTOR_SHIFT)

/* What a bpf_loop() callback returns. */
#define LOOP_ON 0
#define LOOP_DONE 1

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

/* The values come from the running kernel, through KERNEL_BIT(). */
enum pageflags {
    PG_writeback,
    PG_dirty,
    PG_head
};
enum req_flag_bits {
    __REQ_META
};
enum bh_state_bits {
    BH_Dirty,
    BH_New,
    BH_Delay,
    BH_Unwritten
};

#define KERNEL_BIT(type, name) (1ULL << bpf_core_enum_value(enum type, name))

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct super_block {
    __u32 s_dev;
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

struct inode {
    struct super_block *i_sb;
    struct address_space *i_mapping;
    __s64 i_size;
    __u8 i_blkbits;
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

#pragma clang attribute pop

/* The device to watch, as the kernel numbers it. Every hook tests it first. */
const volatile __u32 watched_device;

/* Its value is hidden from the verifier, since it is writable. */
volatile __u32 opaque_zero;

/* Linux 6.12 unrolls a bpf_loop() until it gives up, unless the counters in it are unknown. */
static __always_inline __u32 opaque(__u32 value)
{
    return value ^ opaque_zero;
}

static __always_inline __u64 min_u64(__u64 a, __u64 b)
{
    return a < b ? a : b;
}

/* Zero if the address is bad. */
static __always_inline __u64 read_word(__u64 address)
{
    __u64 word;
    bpf_probe_read_kernel(&word, sizeof word, (void *)address);
    return word;
}

static __always_inline bool is_watched(struct inode *inode)
{
    return inode->i_sb->s_dev == watched_device;
}

/* As a number: the verifier lets no program hash a pointer. */
static __always_inline __u64 mapping_address(struct inode *inode)
{
    return (__u64)BPF_CORE_READ(inode, i_mapping);
}

static __always_inline bool is_mapped_writable(struct address_space *mapping)
{
    return mapping->i_mmap_writable.counter > 0;
}

static __always_inline __u64 folio_flags(struct folio *folio)
{
    return read_word((__u64)folio);
}

static __always_inline __u32 folio_pages(struct folio *folio, __u64 flags)
{
    struct folio___6_1 *old = (void *)folio;
    if (!(flags & KERNEL_BIT(pageflags, PG_head)))
        return 1;
    if (bpf_core_field_exists(old->_folio_order))
        return 1U << (BPF_CORE_READ(old, _folio_order) & 31);
    return 1U << (BPF_CORE_READ(folio, _flags_1) & 31);
}

/* A tail page's second word is odd: the head's address, or on Linux 7.3 a mask that gives it. */
static __always_inline struct folio *page_folio(__u64 page)
{
    __u64 link = read_word(page + sizeof(long));
    if (!(link & 1))
        return (struct folio *)page;
    return (struct folio *)(link >> 32 == 0xffffffff ? page & link : link - 1);
}

/* The iomap_iter tracepoint fires once before an operation, then after each extent of it. */
static __always_inline bool iomap_is_starting(struct iomap_iter *iter)
{
    return iter->iomap.length == 0;
}

/* The bytes that the last extent took. */
static __always_inline __u64 iomap_progress(struct iomap_iter *iter, __u64 *file_offset)
{
    struct iomap_iter___6_1 *old = (void *)iter;
    if (bpf_core_field_exists(old->processed)) {
        *file_offset = iter->pos;
        return old->processed > 0 ? old->processed : 0;
    }
    *file_offset = iter->iter_start_pos;
    return iter->pos - iter->iter_start_pos;
}

/* Whether the last extent will be written over the blocks that hold its old content. */
static __always_inline bool iomap_is_in_place(struct iomap_iter *iter)
{
    return iter->iomap.type == IOMAP_MAPPED && !(iter->iomap.flags & IOMAP_F_SHARED);
}

static __always_inline bool bio_is_watched(struct bio *bio)
{
    return bio->bi_bdev->bd_dev == watched_device;
}

static __always_inline bool bio_is_metadata(struct bio *bio)
{
    return bio->bi_opf & KERNEL_BIT(req_flag_bits, __REQ_META);
}

static __always_inline __u32 bio_vector_done(struct bio *bio)
{
    struct bvec_iter___6_1 *old = (void *)&bio->bi_iter;
    if (bpf_core_field_exists(old->bi_bvec_done))
        return old->bi_bvec_done;
    return bio->bi_iter.bi_offset;
}
