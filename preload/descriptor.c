#include "preload/descriptor.h"

#include <errno.h>
#include <sys/mman.h>
#include <time.h>

/* The holder may wait for a thaw, or have jumped out of a signal handler for good. */
#define PATIENCE_NS 100000000
#define NS_PER_SECOND 1000000000

_Atomic(struct descriptor *) descriptor_chunks[DESCRIPTOR_CHUNKS];
_Atomic unsigned descriptors_served = DESCRIPTOR_CHUNKS * CHUNK_DESCRIPTORS;
static __thread volatile bool holds_lock __attribute__((tls_model("initial-exec")));

/* Not from malloc(), which may itself read and write. Zeros are an unlocked mutex too. */
static void add_chunk(_Atomic(struct descriptor *) *place)
{
    int saved_errno = errno;
    size_t size = CHUNK_DESCRIPTORS * sizeof(struct descriptor);
    struct descriptor *none = NULL, *chunk = mmap(NULL, size, PROT_READ | PROT_WRITE,
                                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (chunk != MAP_FAILED && (madvise(chunk, size, MADV_WIPEONFORK) < 0 ||
                                !atomic_compare_exchange_strong(place, &none, chunk)))
        munmap(chunk, size);
    errno = saved_errno;
}

struct descriptor *descriptor_of(int fd)
{
    struct descriptor *descriptor = descriptor_if_known(fd);
    if (descriptor || (unsigned)fd >= descriptors_served)
        return descriptor;
    add_chunk(&descriptor_chunks[fd / CHUNK_DESCRIPTORS]);
    return descriptor_if_known(fd);
}

void descriptor_forget_pattern(struct descriptor *descriptor)
{
    descriptor->pattern = (struct access_pattern){0};
    atomic_store_explicit(&descriptor->kind, FILE_UNKNOWN, memory_order_relaxed);
    atomic_store_explicit(&descriptor->syncs, 0, memory_order_relaxed);
}

void descriptors_disable(void)
{
    descriptors_served = 0;
}

static bool wait_for_lock(struct descriptor *descriptor)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    long ns = deadline.tv_nsec + PATIENCE_NS;
    deadline = (struct timespec){deadline.tv_sec + ns / NS_PER_SECOND, ns % NS_PER_SECOND};
    if (pthread_mutex_clocklock(&descriptor->lock, CLOCK_MONOTONIC, &deadline) == 0)
        return true;
    descriptor->lock_is_stuck = true;
    return false;
}

bool descriptor_lock(struct descriptor *descriptor)
{
    if (holds_lock)
        return false;
    holds_lock = true;
    holds_lock = pthread_mutex_trylock(&descriptor->lock) == 0 ||
                 (!descriptor->lock_is_stuck && wait_for_lock(descriptor));
    return holds_lock;
}

void descriptor_unlock(struct descriptor *descriptor)
{
    atomic_store_explicit(&descriptor->lock_is_stuck, false, memory_order_relaxed);
    pthread_mutex_unlock(&descriptor->lock);
    holds_lock = false;
}
