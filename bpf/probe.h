/* What probe.bpf.c counts, for agent/probe/ to read. Structures of counters hold only __u64. */
#pragma once

#include "bpf/page_table.h"

#define PROBE_PAGE_SIZE 4096
#define PROBE_SECTOR_SIZE 512 /* one word of a page's bitmap */

#define PROBE_MAX_FILES 16384
#define PROBE_MAX_DIRECTORIES 8192
#define PROBE_MAX_MOVES 16384
#define PROBE_MAX_PROGRAMS 1024
#define PROBE_PAGE_SETS 32768      /* 131,072 pages in 19 MiB */
#define PROBE_RING_BYTES (4 << 20) /* 174,000 transfers */
#define PROBE_PATH_SIZE 288
#define PROBE_PROGRAM_NAME_SIZE 16

/* The last bucket of each histogram takes all that is larger. */
#define SIZE_BUCKETS 18 /* bucket i: at most 16 * 2^i bytes */
#define SMALLEST_SIZE_BUCKET 16
#define DIRTY_BUCKETS 9    /* bucket i: at most i + 1 eighths of a page; the last: all of it */
#define LIFETIME_BUCKETS 6 /* bucket i: at most 10 * 10^i milliseconds */
#define SHORTEST_LIFETIME_MS 10
#define READ_TIME_BUCKETS 8 /* bucket i: at most 500 * 2^i microseconds */
#define SHORTEST_READ_US 500

/* The system calls that the probe looks at, since the file systems have no hooks for them. */
enum call_kind {
    CALL_OTHER,
    CALL_OPEN,
    CALL_LIST,
    CALL_MOVE, /* a rename, a link, or what may remove a directory */
    CALL_READ,
    CALL_READ_AT,
    CALL_WRITE,
    CALL_WRITE_AT,
    CALL_SYNC,
    CALL_STAT,
};
#define CALL_NUMBERS 512

/*
 * Of a file, a directory's own entries, a program, or the whole file system. A chain of calls in
 * the kernel has 512 bytes of stack, which is room for one of these.
 */
struct activity {
    __u64 writes;
    __u64 bytes;
    __u64 partial_writes; /* buffered, and beginning or ending inside a page */
    __u64 blocked_writes;
    __u64 blocked_ns;
    __u64 waits_avoided; /* writes that would have blocked, had the overlay not held them */
    __u64 read_back;     /* of either kind, those whose page the writer went on to read */
    __u64 mapped_writes; /* clean folios that a store through a mapping made dirty */

    __u64 cold_reads; /* a sequential run counts once */
    __u64 cold_read_ns;
    __u64 serial_reads; /* for one update of a file just opened, after the first; not by file */
    __u64 syncs;
    __u64 sync_ns;
    __u64 fuse_requests;
    __u64 fuse_ns; /* without the cold reads and syncs that the requests were waiting for */

    __u64 opens;
    __u64 creates;
    __u64 removes;
    __u64 listed_bytes; /* of directory entries */
};

struct partial_pages {
    __u64 pages;
    __u64 bytes; /* that go to the device */
    __u64 dirty_bytes;
    __u64 dirty_sectors;
    __u64 partial_sectors;
};

struct page_counts {
    struct partial_pages fetched; /* a write made an avoidable read of the page */
    struct partial_pages other;
};

struct probe_totals {
    struct activity all;
    __u64 direct_writes;
    __u64 sizes[SIZE_BUCKETS];
    __u64 rewritten_bytes;      /* whole pages and direct writes, over older data */
    __u64 avoidable_read_bytes; /* read by blocked writes; BASS still reads a file's tail */

    __u64 data_read_bytes;
    __u64 data_written_bytes;
    __u64 metadata_read_bytes;
    __u64 metadata_written_bytes;
    __u64 read_times[READ_TIME_BUCKETS]; /* from queueing a read until its thread is woken */

    struct page_counts partial;        /* the pages that were written back partly dirty */
    __u64 dirty_shares[DIRTY_BUCKETS]; /* of the pages written back */
    __u64 mapped_bytes;                /* in the folios of all.mapped_writes */

    __u64 overwritten_bytes[LIFETIME_BUCKETS];
    __u64 deleted_bytes[LIFETIME_BUCKETS];

    __u64 dropped_events;
    __u64 dropped_pages;
    __u64 unlisted_writes; /* in the totals, but missing from a table of files or programs */
};

/* One read or write of the device. */
struct transfer {
    __u64 device_offset;
    __u32 length;
    __u16 small_pages; /* so many at its start are CLASS_SMALL */
    __u8 block_class;  /* of the rest */
    __u8 is_write;
};

/* A name in a directory: a journal that is deleted and made again stays one file. */
struct file_key {
    __u64 directory;
    __u64 name_hash;
};

/* Two directories that one rename or link has changed. */
struct move_key {
    struct file_key ends[2];
};

struct file_record {
    struct activity counts;
    __u32 names_length;
    __u32 is_directory;
    __u32 is_complete;           /* the names lead up to the mount point */
    char names[PROBE_PATH_SIZE]; /* the file's, then each parent's, each ending in a zero */
};

struct program_key {
    char name[PROBE_PROGRAM_NAME_SIZE];
};

struct use_key {
    struct file_key file;
    struct program_key program;
};

/* The calls of one program on one file that `bassctl run` would change, given an overlay. */
struct preload_counts {
    __u64 ring_writes;       /* that the ring would take, if the file is absorbing */
    __u64 ring_reads;        /* while the ring lasts; each would be a request */
    __u64 overlapping_syncs; /* another one returned while they, or a write before them, waited */
};

struct traced_page {
    struct page_bitmap dirty; /* written since the last writeback */
    struct page_bitmap alive; /* written while we watched */
    __u64 written_ns;
    __u32 weight; /* how many pages it stands for */
    __u32 was_fetched;
};

struct traced_pages {
    struct tag_set sets[PROBE_PAGE_SETS];
    struct traced_page pages[PROBE_PAGE_SETS][TABLE_WAYS];
};

static inline __attribute__((always_inline)) __u32 marked_bytes(__u64 word)
{
    return __builtin_popcountll(word) * BITMAP_BYTES_PER_BIT;
}

static inline __attribute__((always_inline)) void count_sector(struct partial_pages *sum,
                                                               __u64 word)
{
    sum->dirty_bytes += marked_bytes(word);
    sum->dirty_sectors += word != 0;
    sum->partial_sectors += word != 0 && ~word != 0;
}
