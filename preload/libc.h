/* The functions that this library stands in for, as the program would have had them. */
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* glibc has many of them under a second name, which is the same function where off_t is wide. */
#define EXPORT_ALSO_AS(other, name) \
    extern typeof(name) alias_##other __asm__(#other) __attribute__((alias(#name))) EXPORTED

_Static_assert(sizeof(off_t) == 8 && sizeof(long) == 8, "only for 64-bit programs");

/* What programs call when they are built with _FORTIFY_SOURCE. */
ssize_t __read_chk(int fd, void *buffer, size_t length, size_t room);
ssize_t __pread_chk(int fd, void *buffer, size_t length, off_t offset, size_t room);
void __chk_fail(void) __attribute__((noreturn));

#define LIBC_FUNCTIONS(X) \
    X(write)              \
    X(pwrite)             \
    X(writev)             \
    X(pwritev)            \
    X(pwritev2)           \
    X(read)               \
    X(pread)              \
    X(readv)              \
    X(preadv)             \
    X(preadv2)            \
    X(fsync)              \
    X(fdatasync)          \
    X(close)              \
    X(dup2)               \
    X(dup3)               \
    X(fcntl)              \
    X(setrlimit)          \
    X(prlimit)            \
    X(clone)              \
    X(prctl)              \
    X(syscall)

struct libc {
#define X(name) typeof(name) *(name);
    LIBC_FUNCTIONS(X)
#undef X
};

extern struct libc libc_functions;
extern _Atomic bool libc_is_found;
void libc_find(void);

/* Other libraries' constructors may call before ours has run. */
static inline const struct libc *libc(void)
{
    if (__builtin_expect(!atomic_load_explicit(&libc_is_found, memory_order_acquire), false))
        libc_find();
    return &libc_functions;
}
