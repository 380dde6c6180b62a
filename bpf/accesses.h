/* The memory that accesses.bpf.c shares with agent/history/access_watch.c: 1.1 MiB. */
#pragma once

#include <linux/types.h>

/* A file has the place of its inode number. While another is in it, the file goes unwatched. */
#define WATCHED_FILES 4096
#define MAX_ACCESSED_SPANS 16

struct accessed_span {
    __u32 first_page, last_page;
};

struct accessed_spans {
    __u32 count; /* more than the maximum once one did not fit */
    struct accessed_span spans[MAX_ACCESSED_SPANS];
};

/* Only advice comes of this, so tasks update it without locks. */
struct watched_file {
    __u64 inode; /* 0 while the place is free */
    __u32 writes, blocked_writes;
    __u32 writer; /* the thread that is inside a write, and has not blocked yet */
    struct accessed_spans needed;
    struct accessed_spans mapped; /* by faults that needed one page of each span */
};
