/*
 * Whom the calling thread acts for on the lower file system. That decides who owns what it
 * creates, and whether it may use reserved blocks or exceed a quota. It does not decide access:
 * the kernel has checked that above the overlay, with all of the caller's groups and capabilities.
 */
#pragma once

#include <sys/types.h>

struct identity {
    uid_t uid;
    gid_t gid;
};

#define IDENTITY_ROOT ((struct identity){0, 0})
#define IDENTITY_NOBODY ((struct identity){65534, 65534})

/* Lasts until the thread's next call, and costs nothing if it changes nothing. */
int identity_assume(struct identity identity);
