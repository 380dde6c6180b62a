/* What the programs read from the kernel: one accessor for each way in which kernels differ. */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#include "bpf/kernel_types.bpf.h"

/* BPF_PROG() hands each hook a context that most have no use for. */
#pragma clang diagnostic ignored "-Wunused-parameter"

#define PAGE_SHIFT 12
#define PAGE_SIZE (1U << PAGE_SHIFT)
#define SECTOR_SHIFT 9

/* What a bpf_loop() callback returns. */
#define LOOP_ON 0
#define LOOP_DONE 1

/* The kernel lets only programs with a GPL-compatible licence read its structures. */
char LICENSE[] SEC("license") = "Dual BSD/GPL";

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

extern void *bpf_rdonly_cast(const void *address, __u32 type_id) __ksym __weak;

/* Zero if the address is bad. From Linux 6.2 it is a plain load, many times faster than a call. */
static __always_inline __u64 read_word(__u64 address)
{
    if (bpf_core_enum_value_exists(enum special_kfunc_type, KF_bpf_rdonly_cast)) {
        struct range *any_words =
            bpf_rdonly_cast((void *)address, bpf_core_type_id_kernel(struct range));
        return any_words->start;
    }
    __u64 word;
    bpf_probe_read_kernel(&word, sizeof word, (void *)address);
    return word;
}

static __always_inline __u64 read_field(__u64 address, __u32 size)
{
    if (size == sizeof(__u64))
        return read_word(address);
    __u32 byte = address % sizeof(__u64);
    __u32 shift = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? byte : sizeof(__u64) - size - byte;
    return read_word(address - byte) >> 8 * shift;
}

/* For a pointer that the verifier takes for a number. A pointer that it yields is such a one. */
#define READ(pointer, field)                                          \
    ((typeof((pointer)->field))read_field((__u64) & (pointer)->field, \
                                          sizeof(typeof((pointer)->field))))

/* Some releases of Linux 6.12 insist that a tracepoint's arguments be checked for NULL. */
static __always_inline bool is_watched(struct inode *inode)
{
    return inode && inode->i_sb->s_dev == watched_device;
}

/* As a number: the verifier lets no program hash a pointer. */
static __always_inline __u64 mapping_address(struct inode *inode)
{
    return (__u64)READ(inode, i_mapping);
}

static __always_inline bool is_mapped_writable(struct address_space *mapping)
{
    return mapping->i_mmap_writable.counter > 0;
}

/* One of the inode's names, or NULL. */
static __always_inline struct dentry *inode_dentry(struct inode *inode)
{
    struct dentry___6_1 *old = NULL;
    __u64 alias = (__u64)READ(inode, i_dentry.first);
    if (!alias)
        return NULL;
    if (bpf_core_field_exists(old->d_u))
        return (struct dentry *)(alias - bpf_core_field_offset(old->d_u));
    return (struct dentry *)(alias - bpf_core_field_offset(struct dentry, d_alias));
}

/* Grows as each of the task's write calls returns; constant without CONFIG_TASK_XACCT. */
static __always_inline __u64 task_write_calls(struct task_struct *task)
{
    return bpf_core_field_exists(task->ioac.syscw) ? task->ioac.syscw : 0;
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
        return 1U << (READ(old, _folio_order) & 31);
    return 1U << (READ(folio, _flags_1) & 31);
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
    return bio && bio->bi_bdev->bd_dev == watched_device;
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
