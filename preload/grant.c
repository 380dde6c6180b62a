#include "preload/grant.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>

#include "preload/agent.h"
#include "preload/libc.h"
#include "preload/numbers.h"
#include "preload/page_cache.h"
#include "preload/process.h"

/* Other threads' writes keep their pages until they are answered. New ones wait for our lock. */
#define DROP_ATTEMPTS 8
#define DROP_PAUSE_NS 100000

/*
 * The kernel frees a descriptor's number before it tells bassd of the close. A process that is
 * alone cannot use it in between. A grant is for a file's only open, so the inode identifies that.
 */
static bool means_same_file(const struct descriptor *descriptor, int fd)
{
    struct file_identity now;
    return (descriptor->is_watched && process_is_alone()) ||
           (identify_file(fd, &now) && now.device == descriptor->file.device &&
            now.inode == descriptor->file.inode);
}

static void note_end(struct descriptor *descriptor)
{
    descriptor->grant = 0;
    if (descriptor->kind == FILE_FOREIGN)
        pattern_note_foreign(&descriptor->pattern);
    else
        pattern_start_over(&descriptor->pattern);
}

static bool is_honoured(const struct descriptor *descriptor)
{
    const struct ring_memory *memory = descriptor->memory;
    return memory->grant == descriptor->grant && !(memory->owner & FUTEX_OWNER_DIED);
}

/* What may have changed past the library is looked at once for each window. */
static void refresh(struct descriptor *descriptor)
{
    uint32_t window = descriptor->memory->word >> RING_WORD_WINDOW_SHIFT;
    uint32_t limit_changes = process_limit_changes();
    if (descriptor->window == window && descriptor->limit_changes == limit_changes)
        return;
    descriptor->window = window;
    descriptor->limit_changes = limit_changes;
    if (window == 0) /* closed */
        return;
    descriptor->size_limit = process_file_size_limit();
    process_look_for_io_uring();
}

/* In this order: if the file was closed and opened again, that has revoked the grant. */
bool grant_is_valid(struct descriptor *descriptor, int fd)
{
    if (!descriptor->grant)
        return false;
    refresh(descriptor);
    if (means_same_file(descriptor, fd) && is_honoured(descriptor))
        return true;
    note_end(descriptor);
    if (descriptor->memory->owner & FUTEX_OWNER_DIED)
        grant_forget(descriptor);
    return false;
}

void grant_forget(struct descriptor *descriptor)
{
    struct ring_memory *memory = atomic_exchange(&descriptor->memory, NULL);
    descriptor->grant = descriptor->last_grant = 0;
    if (memory)
        munmap(memory, RING_BYTES);
}

/*
 * No child gets the mapping: it may close the file, and give up its rights. Unlike ftruncate(),
 * fallocate() cuts nothing off if a program that closes what it does not own has reused the number.
 */
static struct ring_memory *map_memory(int memory_fd)
{
    if (libc()->syscall(SYS_fallocate, memory_fd, 0, 0L, (long)RING_BYTES) < 0 ||
        libc()->fcntl(memory_fd, F_ADD_SEALS, RING_SEALS) < 0)
        return NULL;
    void *memory =
        mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory_fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, RING_BYTES, MADV_DONTFORK);
    return memory;
}

/* The memfd is open only for this call, so the program's descriptors keep their numbers. */
static enum ring_answer offer_memory(struct descriptor *descriptor, int fd, struct ring_call *call)
{
    grant_forget(descriptor);
    /* A memfd counts as a file, so making it longer than that would raise SIGXFSZ. */
    if (process_file_size_limit() < RING_BYTES)
        return RING_DECLINED;
    int memory_fd = call->memory_fd = memfd_create("bass-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory_fd < 0)
        return RING_DECLINED;
    descriptor->memory = map_memory(memory_fd);
    enum ring_answer answer =
        descriptor->memory ? agent_call(descriptor, fd, RING_CALL_GRANT, call, 0) : RING_DECLINED;
    libc()->syscall(SYS_close, memory_fd);
    return answer;
}

static bool drop_pages(const struct descriptor *descriptor, int fd, bool is_only_reader)
{
    const struct ring_memory *memory = descriptor->memory;
    for (int attempt = 1; !page_cache_drop(fd, memory->file_size, is_only_reader); attempt++) {
        if (__libc_single_threaded || attempt == DROP_ATTEMPTS)
            return false;
        libc()->syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = DROP_PAUSE_NS}, NULL);
    }
    return true;
}

static bool obtain(struct descriptor *descriptor, int fd, uint64_t offset, uint32_t length)
{
    if (!identify_file(fd, &descriptor->file)) {
        descriptor->kind = FILE_FOREIGN;
        return false;
    }
    struct ring_call call = {
        .device = descriptor->file.device,
        .grant = descriptor->last_grant,
        .offset = offset,
        .length = length,
        .inode = descriptor->file.inode,
        .memory_fd = -1,
        .file_flags = libc()->fcntl(fd, F_GETFL),
        .writes = descriptor->pattern.writes,
    };
    enum ring_answer answer = agent_call(descriptor, fd, RING_CALL_GRANT, &call, 0);
    if (answer == RING_NEEDS_MEMORY)
        answer = offer_memory(descriptor, fd, &call);
    if (answer != RING_DONE || !descriptor->memory)
        return false;

    descriptor->last_grant = call.grant;
    descriptor->is_watched = call.assurances & RING_CLOSES_REVOKE && process_owns_memory();
    pattern_note_grant(&descriptor->pattern);
    /* After the grant, since whatever caches a page from then on revokes it. */
    if (!drop_pages(descriptor, fd, call.assurances & RING_NO_OTHER_READER)) {
        agent_revoke(descriptor, fd, RING_REVOKE_CACHED);
        return false;
    }
    descriptor->grant = call.grant;
    return true;
}

static bool obtain_with_pinned_numbers(struct descriptor *descriptor, int fd, uint64_t offset,
                                       uint32_t length)
{
    sigset_t old_mask;
    if (!numbers_pin(&old_mask))
        return false;
    bool is_granted = obtain(descriptor, fd, offset, length);
    numbers_unpin(&old_mask);
    return is_granted;
}

bool grant_ask(struct descriptor *descriptor, int fd, uint64_t offset, uint32_t length)
{
    if (obtain_with_pinned_numbers(descriptor, fd, offset, length))
        return grant_is_valid(descriptor, fd);
    /* That a read's bytes are not held says nothing about the writes to come. */
    if (length == 0 || descriptor->kind == FILE_FOREIGN)
        note_end(descriptor);
    return false;
}

void grant_note_cost(struct descriptor *descriptor, int fd)
{
    if (!descriptor->grant || !pattern_note_cost(&descriptor->pattern))
        return;
    agent_revoke(descriptor, fd, RING_REVOKE_UNPROFITABLE);
    note_end(descriptor);
}
