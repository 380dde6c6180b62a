/* What holds for all descriptors of the process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False in a child of vfork(), which has its parent's memory and descriptors of its own. */
bool process_owns_memory(void);

/*
 * Whether descriptors change only by the caller's own calls. Another thread could close one at any
 * time. So could an io_uring, or a child that shares the table, of which libc knows nothing.
 */
bool process_is_alone(void);
void process_note_shared_descriptors(void);

/* Asks the kernel, for one that the program has set up past libc. */
void process_look_for_io_uring(void);

/* RLIMIT_FSIZE. The count says when it is worth asking again. */
uint64_t process_file_size_limit(void);
uint32_t process_limit_changes(void);
void process_note_limit_change(void);
