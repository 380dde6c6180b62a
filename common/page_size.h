#pragma once

#include <errno.h>
#include <unistd.h>

#include "common/error.h"

/* Residency, patches and the eBPF programs all count in pages of 4 KiB. */
static inline int page_size_check(struct error *error)
{
    if (getpagesize() == 4096)
        return 0;
    return fail(error, -EOPNOTSUPP,
                "this kernel has pages of %d KiB, and BASS needs 4 KiB: boot one that has those",
                getpagesize() / 1024);
}
