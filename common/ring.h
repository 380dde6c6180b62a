/*
 * The ring: what the preload library and bassd share. docs/architecture.md, rule 15, has the rules.
 * A program keeps its library through an upgrade, so any change here needs a new RING_VERSION.
 */
#pragma once

#include <stdalign.h>
#include <stdint.h>
#include <sys/ioctl.h>

#define RING_LIBRARY "libbass-ring.so"
#define RING_VERSION 2

/* Less than a page: the kernel caches nothing of such a write, unless it has the page already. */
#define RING_MAX_WRITE 4095
#define RING_MAX_READ 4096 /* its bytes pass through the caller's stack */

#define RING_BYTES 65536
#define RING_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)
#define RING_ALIGNMENT 64
#define RING_CAPACITY (RING_BYTES - RING_ALIGNMENT)

/*
 * bassd opens a window, the program fills it from the start, and bassd closes it. The word has the
 * window's number in its upper half, so that a commit which was prepared for an earlier one fails.
 */
#define RING_WORD_WINDOW_SHIFT 32
#define RING_WORD_OPEN (UINT64_C(1) << 31)
#define RING_WORD_END (RING_WORD_OPEN - 1) /* of the committed entries */

struct ring_memory {
    _Atomic uint64_t word;

    /* bassd writes these while the window is closed, and never reads them. */
    _Atomic uint64_t grant;     /* 0 once it is revoked */
    _Atomic uint64_t file_size; /* no write may end beyond it */
    _Atomic uint32_t limit;     /* no entry may start at or beyond it */

    _Atomic uint32_t owner; /* a robust futex: the kernel sets FUTEX_OWNER_DIED when bassd dies */

    alignas(RING_ALIGNMENT) uint8_t entries[RING_CAPACITY];
};

/* The write's bytes follow. */
struct ring_entry {
    uint64_t offset;
    uint64_t length;
};

static inline uint32_t ring_entry_bytes(uint32_t length)
{
    return (sizeof(struct ring_entry) + length + RING_ALIGNMENT - 1) & -RING_ALIGNMENT;
}

/* Everything else is an ioctl on the file, with one of these in both directions. */
struct ring_call {
    uint64_t magic;
    uint64_t device; /* of the file, which differs if another FUSE server has passed the call on */
    uint64_t grant;  /* the caller's last, or 0. RING_CALL_GRANT answers with a new one */
    uint64_t offset; /* with `length`: what to read, or what must be held for a grant to pay */
    uint32_t length;
    uint32_t answer; /* enum ring_answer */

    /* For RING_CALL_GRANT. */
    uint64_t inode;    /* of the file, which the descriptor may have ceased to mean */
    int32_t memory_fd; /* a sealed memfd of RING_BYTES, or -1 */
    uint32_t file_flags;
    uint32_t writes;    /* that went the ordinary way since the caller's last grant */
    uint8_t assurances; /* in its answer: enum ring_assurance */

    uint8_t revoke_reason; /* for RING_CALL_REVOKE: enum ring_revoke_reason */
    uint8_t was_held;      /* in the answer to RING_CALL_READ: the bytes needed no fetch */
    uint8_t data_only;     /* for RING_CALL_SYNC */
};

/* Two of them, so that a file system which answers any ioctl is not taken for BASS. */
#define RING_CALL_MAGIC (UINT64_C(0x6261737372696e00) + RING_VERSION)
#define RING_ANSWER_MAGIC (~RING_CALL_MAGIC)

enum ring_operation {
    RING_CALL_GREET, /* does nothing */
    RING_CALL_GRANT,
    RING_CALL_REVOKE,
    RING_CALL_READ, /* the bytes follow the answer, and `length` says how many */
    RING_CALL_SYNC,
};

#define RING_IOCTL_TYPE 0xba
#define RING_IOCTL(operation, data_bytes)                    \
    _IOC(_IOC_READ | _IOC_WRITE, RING_IOCTL_TYPE, operation, \
         sizeof(struct ring_call) + (data_bytes))

enum ring_answer {
    RING_DECLINED, /* take the ordinary path, which also reports any error */
    RING_DONE,
    RING_NEEDS_MEMORY,
};

enum ring_assurance {
    RING_CLOSES_REVOKE = 1,   /* that of any descriptor of the file, before it returns */
    RING_NO_OTHER_READER = 2, /* no other thread has had the kernel read pages of the file */
};

/* Why the library gives a grant up. */
enum ring_revoke_reason {
    RING_REVOKE_CACHED,
    RING_REVOKE_UNPROFITABLE,
    RING_REVOKE_FLAGS,
    RING_REVOKE_REASONS,
};
