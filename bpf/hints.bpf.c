/*
 * Logs which bytes of each page were written, and files them under the page's sector when it is
 * written back.
 *
 * A wrong hint costs a whole batch, so an entry must cover every change since the page's last bio.
 * Hence one is begun only on a page that was clean. A dirty page without an entry stays unknown
 * until it has been written back, and so any entry can be dropped at any time: that is how whole
 * pages, a full table and changes that cannot be logged are all handled.
 */
#include "bpf/hints.h"
#include "bpf/bio_walk.bpf.h"
#include "bpf/page_state.bpf.h"
#include "bpf/page_table.bpf.h"

#define FILE_SALTS 1024

struct dirty_pages dirty;
struct queued_hints queued;
/* Part of each tag: changing one drops all the entries of the files that share it. */
__u16 file_salts[FILE_SALTS];

static __always_inline __u16 *file_salt(__u64 mapping)
{
    return &file_salts[scramble(mapping) % FILE_SALTS];
}

static __always_inline __u64 page_tag(__u64 mapping, __u64 page_index)
{
    return first_page_tag(mapping ^ (__u64)*file_salt(mapping) << 48) + page_index * TAG_STEP;
}

static long forget_page(__u32 page, const __u64 *first_tag)
{
    __u64 tag = *first_tag + page * TAG_STEP;
    tag_remove(&dirty.sets[tag_set_index(tag, DIRTY_SETS)], tag);
    return LOOP_ON;
}

__noinline int forget_pages(__u64 mapping, __u64 page_index, __u32 pages)
{
    __u64 first_tag = page_tag(mapping, page_index);
    bpf_loop(pages, forget_page, &first_tag, 0);
    return 0;
}

static __always_inline void forget_ends(struct inode *inode, __u64 file_offset, __u64 length)
{
    __u64 mapping = mapping_address(inode);
    forget_pages(mapping, file_offset >> PAGE_SHIFT, 1);
    forget_pages(mapping, (file_offset + length - 1) >> PAGE_SHIFT, 1);
}

/* Logs a write within one page. */
__noinline int log_piece(__u64 mapping, __u64 file_offset, __u32 length, bool iomap)
{
    __u64 page_index = file_offset >> PAGE_SHIFT;
    __u64 tag = page_tag(mapping, page_index);
    __u32 index = tag_set_index(tag, DIRTY_SETS);
    struct tag_set *set = &dirty.sets[index];
    __u32 start = file_offset % PAGE_SIZE;
    __u32 way = tag_find(set, tag);
    if (way < TABLE_WAYS && set->tags[way] == tag)
        return bitmap_mark(&dirty.bitmaps[index][way], start, start + length);

    int state =
        iomap ? iomap_page_state(mapping, page_index) : buffer_page_state(mapping, page_index);
    /* An idle entry shows that the bio under way has had its hint. */
    bool known = state == PAGE_CLEAN || (state == PAGE_WRITEBACK && way < TABLE_WAYS);
    if (way >= TABLE_WAYS) {
        way = tag_victim(set);
        if (!tag_claim(set, way))
            return 0;
        dirty.bitmaps[index][way] = (struct page_bitmap){};
    }
    if (known)
        bitmap_mark(&dirty.bitmaps[index][way], start, start + length);
    else
        bitmap_fill(&dirty.bitmaps[index][way]); /* saves asking again at each later write */
    tag_publish(set, way, tag);
    return 0;
}

static __always_inline void log_write(struct inode *inode, __u64 file_offset, __u64 length,
                                      bool iomap)
{
    /* With another block size, a page does not go to the device as a unit. */
    if (inode->i_blkbits != PAGE_SHIFT)
        return;
    __u64 mapping = mapping_address(inode);
    struct write_parts parts = split_write(file_offset, length);
    if (parts.head_length)
        log_piece(mapping, file_offset, parts.head_length, iomap);
    if (parts.whole_pages)
        forget_pages(mapping, (file_offset + parts.head_length) >> PAGE_SHIFT, parts.whole_pages);
    if (parts.tail_length)
        log_piece(mapping, file_offset + length - parts.tail_length, parts.tail_length, iomap);
}

/* With data=journal, ext4 calls neither of these: such files get no hints. */
SEC("tp_btf/ext4_da_write_end")
int BPF_PROG(ext4_delayed_write, struct inode *inode, __s64 position, __u32 asked, __u32 copied)
{
    if (is_watched(inode))
        log_write(inode, position, min_u64(asked, copied), false);
    return 0;
}

SEC("tp_btf/ext4_write_end")
int BPF_PROG(ext4_write, struct inode *inode, __s64 position, __u32 asked, __u32 copied)
{
    if (is_watched(inode))
        log_write(inode, position, min_u64(asked, copied), false);
    return 0;
}

/* XFS. The write is logged beforehand, while the page still shows whether it was clean. */
SEC("tp_btf/iomap_iter")
int BPF_PROG(iomap_step, struct iomap_iter *iter)
{
    struct inode *inode = iter->inode;
    __u32 flags = iter->flags;
    if (!is_watched(inode) || !(flags & (IOMAP_WRITE | IOMAP_ZERO)) || flags & IOMAP_DIRECT)
        return 0;
    if (flags & IOMAP_FAULT) {
        ++*file_salt(mapping_address(inode));
    } else if (iomap_is_starting(iter)) {
        if (flags & IOMAP_ZERO)
            forget_ends(inode, iter->pos, iter->len);
        else
            log_write(inode, iter->pos, iter->len, true);
    } else if (!iomap_is_in_place(iter)) {
        __u64 file_offset;
        __u64 length = iomap_progress(iter, &file_offset);
        if (length)
            forget_ends(inode, file_offset, length);
    }
    return 0;
}

/* Truncation, also of a part of a page. */
SEC("tp_btf/ext4_invalidate_folio")
int BPF_PROG(ext4_invalidate, struct folio *folio, __u64 offset, __u64 length)
{
    struct inode *inode = folio->mapping->host;
    if (is_watched(inode))
        forget_pages(mapping_address(inode), folio->index + (offset >> PAGE_SHIFT),
                     (offset % PAGE_SIZE + length + PAGE_SIZE - 1) >> PAGE_SHIFT);
    return 0;
}

/* These two can zero a part of a page without invalidating it. */
SEC("tp_btf/ext4_punch_hole")
int BPF_PROG(ext4_punch, struct inode *inode, __s64 position, __s64 length)
{
    if (is_watched(inode))
        forget_ends(inode, position, length);
    return 0;
}

SEC("tp_btf/ext4_zero_range")
int BPF_PROG(ext4_zero, struct inode *inode, __s64 position, __s64 length)
{
    if (is_watched(inode))
        forget_ends(inode, position, length);
    return 0;
}

/* Catches a mapping that is gone again by the time of writeback. Linux 6.1 lacks these two. */
static __always_inline int forget_if_writable(struct address_space *mapping)
{
    if (is_mapped_writable(mapping) && is_watched(mapping->host))
        ++*file_salt(mapping_address(mapping->host));
    return 0;
}

SEC("tp_btf/mm_filemap_fault")
int BPF_PROG(page_fault, struct address_space *mapping)
{
    return forget_if_writable(mapping);
}

SEC("tp_btf/mm_filemap_map_pages")
int BPF_PROG(fault_around, struct address_space *mapping)
{
    return forget_if_writable(mapping);
}

/* Moves a page's bitmap to the queued hints, and leaves its entry idle. */
__noinline int queue_hint(__u64 dirty_tag, __u64 tag)
{
    __u32 index = tag_set_index(dirty_tag, DIRTY_SETS);
    __u32 way = tag_find(&dirty.sets[index], dirty_tag);
    if (way >= TABLE_WAYS)
        return 0;

    struct queued_hint hint = {.dirty_tag = dirty_tag};
    for (__u32 word = 0; word < BITMAP_WORDS; word++)
        hint.bitmap.words[word] =
            __sync_lock_test_and_set(&dirty.bitmaps[index][way].words[word], 0);
    /* Fails if the entry was idle, so that something unlogged dirtied the page, or was dropped. */
    if (__sync_val_compare_and_swap(&dirty.sets[index].tags[way], dirty_tag,
                                    dirty_tag | TAG_IDLE) != dirty_tag)
        return 0;

    index = tag_set_index(tag, QUEUED_SETS);
    way = tag_victim(&queued.sets[index]);
    if (!tag_claim(&queued.sets[index], way))
        return 0;
    queued.hints[index][way] = hint;
    tag_publish(&queued.sets[index], way, tag);
    return 0;
}

struct run_tags {
    __u64 dirty_tag;
    __u64 queued_tag;
};

static long queue_page(__u32 page, const struct run_tags *first)
{
    queue_hint(first->dirty_tag + page * TAG_STEP, first->queued_tag + page * TAG_STEP);
    return LOOP_ON;
}

__noinline int queue_pages(__u64 dirty_tag, __u64 sector, __u32 pages)
{
    struct run_tags first = {dirty_tag, sector_tag(sector)};
    bpf_loop(pages, queue_page, &first, 0);
    return 0;
}

static long queue_run(__u32 step, struct bio_walk *walk)
{
    struct bio_run run;
    if (!bio_walk_next(walk, &run))
        return LOOP_DONE;
    struct address_space *mapping = run.mapping;
    if (!run.is_writeback || run.file_offset % PAGE_SIZE)
        return LOOP_ON;

    __u64 page_index = run.file_offset >> PAGE_SHIFT;
    __u32 pages = run.length >> PAGE_SHIFT;
    if (READ(mapping, i_mmap_writable.counter) > 0)
        forget_pages((__u64)mapping, page_index, pages);
    else
        queue_pages(page_tag((__u64)mapping, page_index), run.sector, pages);
    return LOOP_ON;
}

static long drop_untaken_hint(__u32 page, const __u64 *first_tag)
{
    __u64 tag = *first_tag + page * TAG_STEP;
    tag_remove(&queued.sets[tag_set_index(tag, QUEUED_SETS)], tag);
    return LOOP_ON;
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(bio_queued, struct bio *bio)
{
    if (!bio_is_watched(bio) || (bio->bi_opf & REQ_OP_MASK) != REQ_OP_WRITE)
        return 0;
    struct bio_walk walk = bio_walk_start(bio);
    __u64 first_tag = sector_tag(walk.sector);
    bpf_loop(walk.bytes_left >> PAGE_SHIFT, drop_untaken_hint, &first_tag, 0);
    if (!bio_is_metadata(bio))
        bpf_loop(bio_walk_max_runs(&walk), queue_run, &walk, 0);
    return 0;
}
