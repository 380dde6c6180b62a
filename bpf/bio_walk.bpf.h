/* Walks a bio one folio at a time, to join sectors to the pages of files. */
#pragma once

#include "bpf/kernel.bpf.h"

struct bio_walk {
    __u64 vector; /* address of the current bio_vec */
    __u64 sector;
    __u32 vector_done;
    __u32 bytes_left;
};

/* The part of a bio that lies in one folio. */
struct bio_run {
    struct address_space *mapping; /* a file's only if the folio is in the page cache */
    __u64 file_offset;
    __u64 sector;
    __u32 length;
    bool is_writeback; /* as opposed to direct I/O from the folio, or a read into it */
    bool is_locked;
};

static __always_inline struct bio_walk bio_walk_start(struct bio *bio)
{
    return (struct bio_walk){
        .vector = (__u64)READ(bio, bi_io_vec) +
                  bio->bi_iter.bi_idx * (__u64)bpf_core_type_size(struct bio_vec),
        .sector = bio->bi_iter.bi_sector,
        .vector_done = bio_vector_done(bio),
        .bytes_left = bio->bi_iter.bi_size,
    };
}

static __always_inline __u32 bio_walk_max_runs(const struct bio_walk *walk)
{
    return walk->bytes_left >> SECTOR_SHIFT;
}

/* False at the end. One bio_vec can span several folios. */
static __always_inline bool bio_walk_next(struct bio_walk *walk, struct bio_run *run)
{
    struct bio_vec *vector = (void *)walk->vector;
    __u32 vector_length = READ(vector, bv_len);
    if (!walk->bytes_left || walk->vector_done >= vector_length)
        return false;

    __u32 page_struct_size = bpf_core_type_size(struct page);
    __u64 offset = (__u64)READ(vector, bv_offset) + walk->vector_done;
    __u64 page = (__u64)READ(vector, bv_page) + (offset >> PAGE_SHIFT) * page_struct_size;
    struct folio *folio = page_folio(page);
    __u64 flags = folio_flags(folio);
    __u64 in_folio = (page - (__u64)folio) / page_struct_size * PAGE_SIZE + offset % PAGE_SIZE;
    __u64 folio_left = (__u64)folio_pages(folio, flags) * PAGE_SIZE - in_folio;

    *run = (struct bio_run){
        .mapping = READ(folio, mapping),
        .file_offset = READ(folio, index) * PAGE_SIZE + in_folio,
        .is_writeback = flags & KERNEL_BIT(pageflags, PG_writeback),
        .is_locked = flags & KERNEL_BIT(pageflags, PG_locked),
        .sector = walk->sector,
        .length = min_u64(min_u64(vector_length - walk->vector_done, walk->bytes_left), folio_left),
    };

    walk->sector += run->length >> SECTOR_SHIFT;
    walk->bytes_left = opaque(walk->bytes_left - run->length);
    walk->vector_done += run->length;
    if (walk->vector_done >= vector_length) {
        walk->vector += bpf_core_type_size(struct bio_vec);
        walk->vector_done = 0;
    }
    walk->vector_done = opaque(walk->vector_done);
    return true;
}
