#include "agent/files/death_notices.h"

#include <errno.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct robust_list *link_of(struct ring_memory *memory)
{
    return (struct robust_list *)((char *)memory - getpagesize());
}

int death_notices_init(struct death_notices *notices)
{
    notices->thread = gettid();
    notices->list = (struct robust_list_head){
        .list.next = &notices->list.list,
        .futex_offset = getpagesize() + offsetof(struct ring_memory, owner),
    };
    return syscall(SYS_set_robust_list, &notices->list, sizeof notices->list) < 0 ? -errno : 0;
}

struct ring_memory *death_notices_map(struct death_notices *notices, int memory_fd)
{
    size_t page = getpagesize();
    int access = PROT_READ | PROT_WRITE;
    char *both = mmap(NULL, page + RING_BYTES, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (both == MAP_FAILED)
        return NULL;
    struct ring_memory *memory =
        mmap(both + page, RING_BYTES, access, MAP_SHARED | MAP_FIXED, memory_fd, 0);
    if (memory == MAP_FAILED) {
        munmap(both, page + RING_BYTES);
        return NULL;
    }

    /* The kernel may walk the list at any moment. */
    memory->owner = notices->thread;
    link_of(memory)->next = notices->list.list.next;
    atomic_thread_fence(memory_order_release);
    notices->list.list.next = link_of(memory);
    return memory;
}

void death_notices_unmap(struct death_notices *notices, struct ring_memory *memory)
{
    struct robust_list *before = &notices->list.list;
    while (before->next != link_of(memory))
        before = before->next;
    before->next = link_of(memory)->next;
    munmap(link_of(memory), getpagesize() + RING_BYTES);
}
