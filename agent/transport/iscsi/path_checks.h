/*
 * A lookout for each path, on a thread of its own, so that a silent path holds up neither another's
 * check nor a connection. All calls are for one thread, and none waits.
 */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "agent/transport/iscsi/lookout.h"
#include "agent/transport/iscsi/path_record.h"

struct check_order {
    bool sparing;    /* as for lookout_look() */
    bool is_foreign; /* for the record */
};

struct path_check {
    struct path_checks *checks;
    sem_t started;
    _Atomic bool finished; /* until then, a running check's lookout and order are the thread's */
    struct lookout lookout;
    struct check_order order;
    uint64_t key; /* as it was at the start */

    bool is_running;
    bool is_superseded; /* by an order that came while it ran */
    struct check_order next_order;
};

struct path_checks {
    const struct options *options;
    int wake_fd; /* an eventfd, readable when one may have ended; -1 for a lone path */
    struct path_check each[PATHS_MOST];

    uint64_t key; /* the mount's, once it has the LUN */
    pthread_mutex_t record_lock;
    struct path_record record;
};

/* The threads last as long as the process. A lone path gets none. */
int path_checks_init(struct path_checks *checks, const struct options *options,
                     struct error *error);

/* From now on, the record is kept up to date with where that key shows. */
void path_checks_keep_record(struct path_checks *checks, const struct path_record *record,
                             uint64_t key);

/* If one is under way, what that finds is too old, unless it is that the path is down. */
void path_checks_start(struct path_checks *checks, unsigned path, struct check_order order);

/* Call it when `wake_fd` is readable, before path_checks_collect(). */
void path_checks_wake(struct path_checks *checks);

/* False if none has ended. */
bool path_checks_collect(struct path_checks *checks, unsigned *path, struct sighting *seen);
