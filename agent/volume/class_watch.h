/* eBPF's word on what each block of a read or a write is. One thread owns it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/block_class.h"
#include "common/error.h"

struct class_watch;

/* Watches the ext4 or XFS that is, or will be, mounted from the block device. */
int class_watch_start(dev_t device, struct class_watch **watch, struct error *error);
void class_watch_stop(struct class_watch *watch);

/* For a block that is being read or written. All zero if unknown. It makes no system call. */
struct block_origin class_watch_look(const struct class_watch *watch, uint64_t device_offset);
