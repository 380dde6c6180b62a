/*
 * Has the kernel mark each ring when bassd dies, so that a killed bassd leaves no window open. That
 * happens before the connection ends, and so before any close can go unreported.
 *
 * It is the kernel's list of robust futexes, without pthread_mutex_t: that would keep the list's
 * pointers where a program can change them. Here each lies in a private page before its ring.
 */
#pragma once

#include <linux/futex.h>
#include <sys/types.h>

#include "common/ring.h"

#define MAX_ROBUST_FUTEXES ROBUST_LIST_LIMIT

struct robust_futexes {
    struct robust_list_head list;
    pid_t thread;
};

/* For the thread whose end counts. It can use no robust mutex, and `futexes` must outlive it. */
int robust_futexes_init(struct robust_futexes *futexes);

/* The rest are for any one thread at a time. The first returns NULL if it cannot map the memfd. */
struct ring_memory *robust_futexes_map(struct robust_futexes *futexes, int memory_fd);
void robust_futexes_unmap(struct robust_futexes *futexes, struct ring_memory *memory);
