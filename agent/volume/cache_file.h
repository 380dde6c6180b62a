/*
 * The file under the disk cache. It has no name, so it goes with its last user. A process of its
 * own does the I/O: a thread that hung in it would keep the volume from ending.
 */
#pragma once

#include "agent/config/options.h"
#include "agent/volume/cache_disk.h"
#include "common/error.h"

struct cache_file;

/* It forks, so call it before any thread is started. `freed_bytes` are those of a cache that it
 * replaces. */
int cache_file_open(const struct options *options, uint64_t freed_bytes, struct cache_file **file,
                    struct error *error);

/* Waits a moment for the file to go. `file` may be NULL. */
void cache_file_close(struct cache_file *file);

struct cache_disk *cache_file_disk(struct cache_file *file);

/* Call cache_file_collect() when this polls as readable. It is -1 if `file` is NULL. */
int cache_file_poll_fd(const struct cache_file *file);
void cache_file_collect(struct cache_file *file);
