/* Runs a device's reads and writes through model caches of several sizes. Does no I/O. */
#pragma once

#include "agent/probe/observation.h"

struct cache_trial;

/* Tries the usual sizes, and `asked_bytes` too unless it is zero. */
struct cache_trial *cache_trial_start(uint64_t asked_bytes);

void cache_trial_add(struct cache_trial *trial, const struct transfer *transfer);

/* Frees the trial. */
void cache_trial_finish(struct cache_trial *trial, struct cache_results *results);
