/*
 * How many patches a second the target has shown that it can store. Each needs a read there, so on
 * a slow disk a megabyte of them is minutes of work, which every later flush would wait for.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pacer {
    uint64_t rate; /* never zero */

    /* A measurement lasts while patches are in flight, but not for long. */
    bool measuring;
    uint64_t since_us, stored_before;
};

struct pacer pacer_new(void);

/* Call it after sending and after receiving. `stored` counts all that ever were. */
void pacer_observe(struct pacer *pacer, uint64_t in_flight, uint64_t stored, uint64_t now);

/* How many unstored patches the queue may have before their sender waits. */
uint64_t pacer_backlog(uint64_t rate);

/* How many a sender may add at once, on top of that. */
uint64_t pacer_message(uint64_t rate);
