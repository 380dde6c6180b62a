/*
 * When another thread takes over from a listener that may block. Waking one costs more than most
 * requests do, and gains nothing while a single thread makes them all: that one is waiting anyway.
 * So for a lone caller, only a timer brings in another thread, once a request has turned out slow.
 */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>
#include <stdint.h>

struct relief {
    int timer_fd; /* polls as readable when relief_is_overdue() is to be asked */
    _Atomic bool timer_is_set;
    _Atomic uint64_t deferrals, deferrals_at_timer;

    /* The listener's. */
    uint32_t last_caller;
    unsigned streak; /* of requests by that thread */
};

int relief_init(struct relief *relief);
void relief_clear(struct relief *relief);

/* For the listener, with each request. Returns whether its relief can wait for the timer. */
bool relief_note_request(struct relief *relief, const struct fuse_in_header *request);

/* Call it after giving up the listener's place, in place of having a thread woken. */
void relief_defer(struct relief *relief);

/* Whether the last deferral is a whole period old. If so, try to take the listener's place. */
bool relief_is_overdue(struct relief *relief);
