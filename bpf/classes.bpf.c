/*
 * Notes what each block of a bio is, and who wrote it, for the volume's cache. ext4 and XFS never
 * mix files or kinds of block in a bio, so its first folio speaks for all of it.
 */
#include "bpf/classes.h"
#include "bpf/bio_walk.bpf.h"
#include "bpf/page_table.bpf.h"

#define WRITER_SLOTS 16384

union tagged_origin origins[ORIGIN_SLOTS];
/* By file: who last dirtied a page. Writeback runs in other threads, which no longer know. */
union tagged_origin writers[WRITER_SLOTS];

static __always_inline bool is_kernel_thread(struct task_struct *task)
{
    return task->flags & PF_KTHREAD;
}

static __always_inline bool is_idle(struct task_struct *task)
{
    struct io_context *context = task->io_context;
    return context && context->ioprio >> IOPRIO_CLASS_SHIFT == IOPRIO_CLASS_IDLE;
}

static __always_inline bool is_jbd2(struct task_struct *task)
{
    const char *name = task->comm;
    return is_kernel_thread(task) && name[0] == 'j' && name[1] == 'b' && name[2] == 'd' &&
           name[3] == '2';
}

/* By the name of the process, since threads are often named after their jobs. */
static __always_inline __u8 program_number(struct task_struct *task)
{
    if (is_kernel_thread(task))
        return 0;
    const __u64 *name = (const __u64 *)task->group_leader->comm; /* padded with zeros */
    return scramble(scramble(name[0]) + name[1]) % (PROGRAM_NUMBERS - 1) + 1;
}

static __always_inline struct block_origin origin_of_task(struct task_struct *task, bool is_write)
{
    return (struct block_origin){
        .block_class = is_idle(task) ? CLASS_IDLE : CLASS_DATA,
        .program = is_write ? program_number(task) : 0,
    };
}

static __always_inline __u32 *writer_slot(__u64 inode_number, __u16 *tag)
{
    __u64 hash = scramble(inode_number);
    *tag = hash / WRITER_SLOTS;
    return &writers[hash % WRITER_SLOTS].word;
}

/* A kernel thread only dirties again what it could not write. */
SEC("tp_btf/writeback_dirty_folio")
int BPF_PROG(folio_dirtied, struct folio *folio, struct address_space *mapping)
{
    struct inode *inode = mapping ? mapping->host : NULL;
    if (!is_watched(inode))
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    if (is_kernel_thread(task))
        return 0;
    union tagged_origin writer = {.origin = origin_of_task(task, true)};
    __u32 *slot = writer_slot(inode->i_ino, &writer.tag);
    *(volatile __u32 *)slot = writer.word;
    return 0;
}

static __always_inline struct block_origin last_writer(struct inode *file)
{
    __u16 tag;
    union tagged_origin writer = {.word = *(volatile __u32 *)writer_slot(READ(file, i_ino), &tag)};
    return writer.tag == tag ? writer.origin : (struct block_origin){};
}

/* NULL outside the page cache, where the field is tagged in its low bits or means something else.
 */
static __always_inline struct inode *mapping_host(struct address_space *mapping)
{
    if (!mapping || (__u64)mapping % sizeof(long))
        return NULL;
    struct inode *host = READ(mapping, host);
    return host && READ(host, i_mapping) == mapping ? host : NULL;
}

/* Direct I/O may use a mapped file as its buffer, but neither locks it nor writes it back. */
static __always_inline bool is_file_content(struct inode *host, const struct bio_run *run,
                                            bool is_write)
{
    return host && (is_write ? run->is_writeback : run->is_locked) &&
           (READ(host, i_mode) & INODE_TYPE_MASK) == INODE_REGULAR &&
           READ(READ(host, i_sb), s_dev) == watched_device;
}

/*
 * XFS marks its log with REQ_IDLE. So does a recent ext4, but also its checkpoints, which write
 * cached pages in place. Those never come from the journal's own thread.
 */
static __always_inline bool is_journal_write(struct bio *bio, struct inode *host,
                                             struct task_struct *task)
{
    if (is_jbd2(task))
        return true;
    return !host && bio_is_metadata(bio) && bio->bi_opf & KERNEL_BIT(req_flag_bits, __REQ_IDLE);
}

static __always_inline bool is_device_page(struct inode *host)
{
    return host && (READ(host, i_mode) & INODE_TYPE_MASK) == INODE_BLOCK_DEVICE;
}

struct bio_note {
    __u64 first_block;
    __u64 small_blocks; /* so many at the start are CLASS_SMALL */
    struct block_origin origin;
};

static __always_inline __u64 count_small_blocks(struct inode *file, __u64 file_offset)
{
    if (READ(file, i_size) <= SMALL_FILE_BYTES)
        return ORIGIN_SLOTS;
    return (FILE_HEAD_BYTES - min_u64(file_offset, FILE_HEAD_BYTES) + PAGE_SIZE - 1) >> PAGE_SHIFT;
}

static __always_inline void classify(struct bio *bio, const struct bio_run *run, bool is_write,
                                     struct bio_note *note)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct inode *host = mapping_host(run->mapping);
    if (!is_write && is_idle(task)) {
        note->origin.block_class = CLASS_IDLE;
    } else if (is_file_content(host, run, is_write)) {
        if (is_write)
            note->origin = last_writer(host);
        if (note->origin.block_class != CLASS_IDLE)
            note->small_blocks = count_small_blocks(host, run->file_offset);
    } else if (is_write && is_journal_write(bio, host, task)) {
        note->origin.block_class = CLASS_JOURNAL;
    } else if (bio_is_metadata(bio) || is_device_page(host)) {
        note->origin.block_class = CLASS_METADATA;
    } else {
        note->origin = origin_of_task(task, is_write);
    }
}

static long note_block(__u32 index, const struct bio_note *note)
{
    __u64 block = note->first_block + index;
    union tagged_origin noted = {.origin = note->origin, .tag = origin_tag(block)};
    if (index < note->small_blocks)
        noted.origin.block_class = CLASS_SMALL;
    *(volatile __u32 *)&origins[origin_slot(block)].word = noted.word;
    return LOOP_ON;
}

SEC("tp_btf/block_bio_queue")
int BPF_PROG(bio_queued, struct bio *bio)
{
    if (!bio_is_watched(bio))
        return 0;
    __u32 operation = bio->bi_opf & REQ_OP_MASK;
    if (operation != REQ_OP_READ && operation != REQ_OP_WRITE)
        return 0;
    struct bio_walk walk = bio_walk_start(bio);
    __u64 start = walk.sector << SECTOR_SHIFT;
    __u64 last_block = (start + walk.bytes_left - 1) >> ORIGIN_BLOCK_SHIFT;
    struct bio_run run;
    if (!bio_walk_next(&walk, &run))
        return 0;

    struct bio_note note = {.first_block = start >> ORIGIN_BLOCK_SHIFT};
    classify(bio, &run, operation == REQ_OP_WRITE, &note);
    bpf_loop(min_u64(last_block - note.first_block + 1, ORIGIN_SLOTS), note_block, &note, 0);
    return 0;
}
