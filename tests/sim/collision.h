/* Two beginnings of a block that neither fingerprints nor an unkeyed check can tell apart. */
#pragma once

#include <stdint.h>

/* The same in every run, so that they need to be found only once. */
#define CACHE_SEED 1

/* Puts the one at the start of `block` that is not there now. */
void collision_swap(uint8_t *block);
