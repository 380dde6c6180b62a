/* What holds for all descriptors of the process. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

/* False in a child of vfork(), which has its parent's memory and descriptors of its own. */
bool process_owns_memory(void);

/* No other thread, and no child that shares the descriptors or the memory. */
bool process_has_one_task(void);
void process_note_clone(void);

/* That, and no io_uring: so a descriptor is closed only by the caller's own calls. */
bool process_is_alone(void);
void process_note_io_uring(void);

/* Asks the kernel, for one that the program has set up past libc. */
void process_look_for_io_uring(void);

/* All but those that a fault raises. */
void process_block_signals(sigset_t *old_mask);

/* RLIMIT_FSIZE. The count says when it is worth asking again. */
uint64_t process_file_size_limit(void);
uint32_t process_limit_changes(void);
void process_note_limit_change(void);
