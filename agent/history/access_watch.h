/* eBPF's view of open files of the lower file system. No call but the first two is a system call.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "bpf/accesses.h"
#include "common/error.h"

struct access_watch;

int access_watch_start(dev_t device, struct access_watch **watch, struct error *error);
void access_watch_stop(struct access_watch *watch);

/* Whether it sees reads and faults too, and not only writes. */
bool access_watch_sees_reads(const struct access_watch *watch);

/* The kernel fills in the result until it is removed. NULL if there is no room. Any thread may. */
struct watched_file *access_watch_add(struct access_watch *watch, uint64_t inode);
void access_watch_remove(struct watched_file *file);
