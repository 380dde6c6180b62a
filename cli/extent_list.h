/* The blocks of many files, as an array of struct device_extent. Does no I/O. */
#pragma once

#include "agent/control/protocol.h"

GArray *extent_list_new(void);
void extent_list_add(GArray *list, uint64_t offset, uint64_t length);

/* Sorts the list and joins what touches or overlaps. Returns its bytes, each counted once. */
uint64_t extent_list_merge(GArray *list);

/* Starts as all zeros. */
struct extent_cursor {
    unsigned index;
    uint64_t done_bytes; /* of that extent */
};

/* Gives as much as one keep or drop may name. Returns false once nothing is left. */
bool extent_list_next(const GArray *list, enum request request, struct extent_cursor *cursor,
                      struct request_extents *slice);
