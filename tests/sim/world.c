#include "tests/sim/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/wire.h"

uint64_t world_now_us;

static uint32_t current_seed;
static GRand *dice;
static uint64_t digest;

/* These two stand in for common/log.c, so that lines have the simulated time. */
bool log_debug_enabled;

void log_line(int priority, const char *format, ...)
{
    (void)priority;
    if (!log_debug_enabled)
        return;
    va_list arguments;
    va_start(arguments, format);
    printf("%12.6f ", (double)world_now_us / US_PER_SECOND);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void world_begin(uint32_t seed, bool trace)
{
    dice = dice ?: g_rand_new();
    g_rand_set_seed(dice, seed);
    current_seed = seed;
    log_debug_enabled = trace;
    /* Not zero, which the product takes for "never". */
    world_now_us = 1000 * US_PER_SECOND;
}

uint32_t random_below(uint32_t limit)
{
    return (uint32_t)((uint64_t)g_rand_int(dice) * limit >> 32);
}

void random_fill(uint8_t *bytes, size_t length)
{
    /* The dice are too slow for this, so they only start a linear congruential generator. */
    uint64_t state = g_rand_int(dice);
    for (size_t i = 0; i < length; i++) {
        state = state * UINT64_C(6364136223846793005) + 1;
        bytes[i] = state >> 56;
    }
}

uint32_t random_scale(uint32_t limit)
{
    uint32_t ceiling = 2u << random_below(g_bit_storage(limit));
    return 1 + random_below(MIN(ceiling, limit));
}

void world_record(uint64_t value)
{
    uint64_t words[] = {digest, world_now_us, value};
    digest = wire_hash(words, sizeof words);
}

uint64_t world_digest(void)
{
    return digest;
}

void world_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED: ");
    vprintf(format, arguments);
    printf("\nTo watch it: simulate --seed %" PRIu32 " --runs 1 --trace\n", current_seed);
    va_end(arguments);
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}
