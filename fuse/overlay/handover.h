/*
 * When another thread takes over from a listener that may block. Waking one costs more than most
 * requests do, and gains nothing while a single thread makes them all: that one is waiting anyway.
 * So for a lone caller, only a timer brings in another thread, once a request has turned out slow.
 */
#pragma once

#include <linux/fuse.h>
#include <stdbool.h>
#include <stdint.h>

struct handover {
    int timer_fd; /* polls as readable when handover_is_overdue() is to be asked */
    _Atomic bool timer_is_set;
    _Atomic uint64_t deferrals, deferrals_at_timer;

    /* The listener's. */
    uint32_t last_caller;
    unsigned streak; /* of requests by that thread */
};

int handover_init(struct handover *handover);
void handover_clear(struct handover *handover);

/* For the listener, with each request. Returns whether a hand-over can wait for the timer. */
bool handover_note_request(struct handover *handover, const struct fuse_in_header *request);

/* Call it after giving up the listener's place, in place of having a thread woken. */
void handover_defer(struct handover *handover);

/* Whether the last deferral is a whole period old. If so, try to take the listener's place. */
bool handover_is_overdue(struct handover *handover);
