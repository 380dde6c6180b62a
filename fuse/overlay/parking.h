/*
 * Requests that wait without a thread: for a thaw, for room among the held writes, or for one of
 * the threads that their class may have. A parked request has changed nothing, and is served from
 * its start when its turn comes. Calls may come from any thread.
 */
#pragma once

#include <glib.h>

#include "common/stats.h"
#include "fuse/overlay/inbox.h"
#include "fuse/overlay/request_class.h"

struct parking;

/* Asked with the parking's lock, so it must be quick. */
struct condition {
    bool (*is_met)(void *object); /* NULL for none */
    void *object;
};

struct parked_request {
    GList link;
    uint64_t arrival; /* 0 until it is first parked. Keeps its place if it is parked again */
    enum request_class kind;
    struct condition condition;
    struct kept_request kept;
};

int parking_new(struct stats *stats, struct parking **parking);
void parking_free(struct parking *parking);

void parking_set_frozen(struct parking *parking, bool frozen);

/* Counts this thread as serving the class, unless the request has to be parked. */
bool parking_enter(struct parking *parking, enum request_class kind);
void parking_leave(struct parking *parking, enum request_class kind);

void parking_add(struct parking *parking, const struct parked_request *request);

/* Says that a condition may now be met. Takes no lock, so the caller may hold any. */
void parking_wake(struct parking *parking);

/* Whether parking_take() is worth a call. Each time that this becomes so, the eventfd is written.
 */
bool parking_is_awake(const struct parking *parking);
int parking_wake_fd(const struct parking *parking);

/* Removes the oldest request that can go on. If there is none, the parking is no longer awake. */
bool parking_take(struct parking *parking, struct parked_request *request);

/* Removes any request, once none will be served any more. */
bool parking_take_any(struct parking *parking, struct parked_request *request);
