/* What a block is to the file system or to its user. eBPF programs include this too. */
#pragma once

/* X(constant, name). The names are JSON fields and labels of metrics: add to them, never rename. */
#define BLOCK_CLASSES(X)                                                    \
    X(CLASS_DATA, data) /* other data, and whatever is not known */         \
    X(CLASS_METADATA, metadata)                                             \
    X(CLASS_SMALL, small) /* a small file, or the head of a larger one */   \
    X(CLASS_JOURNAL, journal)                                               \
    X(CLASS_IDLE, idle)     /* I/O of a program in ionice's idle class */   \
    X(CLASS_STREAM, stream) /* the volume itself tells this and the next */ \
    X(CLASS_KEPT, kept)     /* named with `bassctl cache keep` */

enum block_class {
#define X(constant, name) constant,
    BLOCK_CLASSES(X)
#undef X
    CLASS_COUNT
};

#define SMALL_FILE_BYTES (64 * 1024)
#define FILE_HEAD_BYTES (16 * 1024)

#define PROGRAM_NUMBERS 256

struct block_origin {
    unsigned char block_class;
    unsigned char program; /* a hash of the writer's name; 0 for the kernel, or if unknown */
};
