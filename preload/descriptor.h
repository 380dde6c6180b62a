/*
 * What the library knows of each descriptor. The number may have come to mean another file without
 * our seeing it, so this is only advice until grant.h has checked it. A forked child knows nothing.
 * All of it may be called in a signal handler.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/ring.h"
#include "preload/access_pattern.h"

enum file_kind {
    FILE_UNKNOWN,
    FILE_ON_BASS,
    FILE_FOREIGN,
};

struct file_identity {
    uint64_t device, inode;
};

struct descriptor {
    struct access_pattern pattern;
    _Atomic enum file_kind kind;
    _Atomic unsigned syncs;
    _Atomic uint64_t grant; /* from when the kernel is known to cache nothing; otherwise 0 */

    pthread_mutex_t lock; /* guards the rest, and the writing of entries */
    _Atomic bool lock_is_stuck;
    _Atomic(struct ring_memory *) memory;
    uint64_t last_grant; /* by which bassd knows that memory */
    struct file_identity file;
    bool is_watched; /* closing it revokes the grant */

    uint64_t position;   /* where the last write() ended */
    uint64_t size_limit; /* RLIMIT_FSIZE, as of the next two */
    uint32_t window, limit_changes;
};

#define CHUNK_DESCRIPTORS 256
#define DESCRIPTOR_CHUNKS 4096 /* for as many descriptors as the kernel allows by default */

/* For the next function, which every read and write of every program runs. */
extern _Atomic(struct descriptor *) descriptor_chunks[DESCRIPTOR_CHUNKS]
    __attribute__((visibility("hidden")));
extern _Atomic unsigned descriptors_served __attribute__((visibility("hidden")));

/* NULL if the library must stay out of the way. The first makes no room for a new one. */
static inline struct descriptor *descriptor_if_known(int fd)
{
    unsigned number = fd;
    struct descriptor *chunk =
        number < descriptors_served ? descriptor_chunks[number / CHUNK_DESCRIPTORS] : NULL;
    return chunk ? chunk + number % CHUNK_DESCRIPTORS : NULL;
}

struct descriptor *descriptor_of(int fd);

/* Whether to leave this call to libc at once. */
static inline bool descriptor_skips_call(int fd)
{
    struct descriptor *descriptor = descriptor_if_known(fd);
    return descriptor && pattern_skips_call(&descriptor->pattern);
}

void descriptor_forget_pattern(struct descriptor *descriptor);

/* From now on there is none. */
void descriptors_disable(void);

/* Fails in a signal handler that has interrupted the library, and after a long wait. */
bool descriptor_lock(struct descriptor *descriptor);
void descriptor_unlock(struct descriptor *descriptor);
