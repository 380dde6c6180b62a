/* What holds for all descriptors of the process. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False in a child of vfork(), which has its parent's memory and descriptors of its own. */
bool process_owns_memory(void);

/* RLIMIT_FSIZE. The count says when it is worth asking again. */
uint64_t process_file_size_limit(void);
uint32_t process_limit_changes(void);
void process_note_limit_change(void);
