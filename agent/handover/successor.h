/* The new bassd of a restart, as the old one sees it. For the main thread. */
#pragma once

#include <sys/types.h>

#include "agent/handover/parcel.h"

/* Its end of the socket, after `bassd --inherit`. */
#define SUCCESSOR_FD 3

struct successor {
    pid_t pid;
    int socket_fd;
};

/*
 * The path that this process was started by, with its links left as they are: whatever is there
 * now is the installed version. The first call must come before the working directory changes.
 */
const char *successor_program(void);

/* `mountpoint` only tells ps(1) which mount it serves. */
int successor_start(const char *mountpoint, struct successor *successor, struct error *error);

/* The errors of these say what has become of it. The second also ends if `caller_fd` is closed. */
int successor_send(struct successor *successor, struct parcel *parcel, uint64_t deadline_us,
                   struct error *error);
int successor_await(struct successor *successor, const char *subject, uint64_t deadline_us,
                    int caller_fd, struct error *error);

/* With its volume. It does not wait: they may be unable to end until ours carries on. */
void successor_kill(struct successor *successor);
void successor_reap(struct successor *successor);
