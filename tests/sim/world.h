/* What all parts of a simulated run share: its clock, its dice, and the way in which it fails. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

#define BLOCK 4096
#define SECTOR 512

/* Small, so that writes meet; large enough for a write that takes the sector lane. */
#define LUN_SIZE (40 * BLOCK)

/* The workload leaves the first two blocks alone. */
#define UUID_OFFSET 1128
#define MARKER_OFFSET BLOCK
#define WORKLOAD_OFFSET (2 * BLOCK)

extern uint64_t world_now_us;

/* Everything in a run follows from its seed. With `trace`, the product's log is printed. */
void world_begin(uint32_t seed, bool trace);

uint32_t random_below(uint32_t limit);
void random_fill(uint8_t *bytes, size_t length);

static inline bool one_in(uint32_t count)
{
    return random_below(count) == 0;
}

/* Each power of two up to the limit is equally likely, so that both small and large ones occur. */
uint32_t random_scale(uint32_t limit);

/* Adds to a hash of all that has happened, by which two runs can be compared. */
void world_record(uint64_t value);
uint64_t world_digest(void);

/* Says what went wrong and how to repeat it, and exits. */
_Noreturn void world_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
