#include "agent/files/robust_futexes.h"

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

int robust_futexes_init(struct robust_futexes *futexes)
{
    futexes->thread = gettid();
    futexes->list = (struct robust_list_head){
        .list.next = &futexes->list.list,
        .futex_offset = getpagesize() + offsetof(struct ring_memory, owner),
    };
    return syscall(SYS_set_robust_list, &futexes->list, sizeof futexes->list) < 0 ? -errno : 0;
}

struct ring_memory *robust_futexes_map(struct robust_futexes *futexes, int memory_fd)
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
    memory->owner = futexes->thread;
    link_of(memory)->next = futexes->list.list.next;
    atomic_thread_fence(memory_order_release);
    futexes->list.list.next = link_of(memory);
    return memory;
}

void robust_futexes_unmap(struct robust_futexes *futexes, struct ring_memory *memory)
{
    struct robust_list *before = &futexes->list.list;
    while (before->next != link_of(memory))
        before = before->next;
    before->next = link_of(memory)->next;
    munmap(link_of(memory), getpagesize() + RING_BYTES);
}
