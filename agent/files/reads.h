/* Reading a lower file with its held ranges on top. */
#pragma once

#include "agent/files/held_file.h"

/*
 * Needs the file's I/O lock shared. Fetches no page that is wholly held. Returns fewer bytes only
 * at the end of the file: the kernel takes a short read to mean that.
 */
ssize_t reads_merge(struct held_file *file, int fd, void *buffer, size_t length, uint64_t offset);
