/* The sector route: direct writes on the lower file, many in flight. */
#pragma once

#include <stdbool.h>

#include "agent/files/ranges.h"

/* Keeps the kernel's I/O contexts, which are slow to make and to destroy, for any thread to use. */
struct sector_writer;

struct sector_writer *sector_writer_new(void);
void sector_writer_free(struct sector_writer *writer);

/*
 * Writes ascending ranges whose sectors all lie below the size of the file. Returns -EOPNOTSUPP if
 * direct I/O could not be had: then any of them may be written or not, and nothing is damaged.
 */
int sectors_write(struct sector_writer *writer, int fd, uint32_t sector_size,
                  struct range *const *ranges, size_t count);
