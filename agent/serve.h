/* The main thread's life between start and stop. */
#pragma once

#include "agent/restart.h"

enum end_cause {
    END_ASKED,     /* by a request or a signal */
    END_UNMOUNTED, /* the overlay, by a process that is still waiting in umount(2) */
    END_UNUSED,    /* with overlay=off, the file system is mounted nowhere any more */
    END_ABORTED,   /* the overlay's FUSE connection */
};

struct ending {
    enum end_cause cause;
    int caller_fd; /* who waits for the outcome; negative if nobody does */
};

/* Carries out requests, follows remounts and keeps a freeze's time limit, until the end.
 * A restart that succeeds ends the process in its midst. */
struct ending serve_until_end(const struct service *service);
