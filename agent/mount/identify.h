/* Finding the file system on a LUN. It only reads. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "agent/config/options.h"
#include "common/error.h"

struct lun_file {
    int fd;
    uint64_t size;
    uint32_t sector_size;
};

/* A part of the LUN, and what it holds. */
struct region {
    unsigned partition; /* 0: the whole LUN, and then the offset and size are 0 too */
    uint64_t offset, size;
    char type[32]; /* libblkid's name, but ext4 for ext2 and ext3; empty for nothing */
    char uuid[40];
    bool has_fast_commit; /* a feature of ext4 */
};

/*
 * Finds the ext4 or XFS that partition= and uuid= select, or else the only one. The error names
 * what is there instead.
 */
int identify_file_system(const struct lun_file *lun, const struct options *options,
                         struct region *region, struct error *error);

/* What partition= and uuid= select, or else the whole LUN, whatever it holds. */
int identify_anything(const struct lun_file *lun, const struct options *options,
                      struct region *region, struct error *error);

/* Each partition as a struct region; and before them the whole LUN, if it is used or has none. */
int identify_all(const struct lun_file *lun, GArray **regions, struct error *error);

/* Finds a partition, whatever it holds. */
int identify_partition(const struct lun_file *lun, unsigned number, struct region *region,
                       struct error *error);

/* Where in the LUN the file system keeps its UUID. */
uint64_t region_uuid_offset(const struct region *region);

/* The same for a region that may hold anything: 16 bytes, in one sector, that tell it from others.
 */
int identify_uuid_offset(const struct lun_file *lun, const struct region *region, uint64_t *offset);
