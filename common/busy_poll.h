/*
 * Staying awake for a moment between requests, which saves waking an idle core for the next one.
 * It stops by itself on a busy machine: there each yield gives a whole time slice away, while a
 * sleeper would have been woken ahead of the others.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct busy_poll {
    _Atomic uint64_t suspended_until_us;
};

/* Lets others run. Returns false when the caller should sleep, as it should from `until_us` on. */
bool busy_poll_yield(struct busy_poll *busy_poll, uint64_t until_us);
