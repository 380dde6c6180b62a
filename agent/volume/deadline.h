#pragma once

#include <stdbool.h>
#include <stdint.h>

/* True once it has; until then, the caller is woken for it. */
static inline bool deadline_has_come(uint64_t due_us, uint64_t now, uint64_t *deadline_us)
{
    if (now < due_us && due_us < *deadline_us)
        *deadline_us = due_us;
    return now >= due_us;
}
