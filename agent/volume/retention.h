/* Which classes the cache prefers. The preference is finite, so that dead metadata leaves too. */
#pragma once

#include <math.h>

#include "common/block_class.h"

/* How many times as long as a stream's block an unused one stays. */
static inline double retention_of(enum block_class block_class)
{
    switch (block_class) {
    case CLASS_KEPT:
        return INFINITY;
    case CLASS_METADATA:
        return 512;
    case CLASS_SMALL:
        return 128;
    case CLASS_DATA:
        return 2;
    default:
        return 1;
    }
}
