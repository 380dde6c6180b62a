/* What /proc says of the programs that use rings. Any thread may ask, with no lock. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/ring.h"

/*
 * Maps what the thread has open as `fd`, if that is a memfd of this user's which cannot change its
 * size. Otherwise returns why not.
 */
const char *ring_user_map_memory(pid_t thread, uid_t user, int fd, struct ring_memory **memory);

/*
 * Whether the thread's program has the library, and closes descriptors only between its own calls:
 * it has no other thread, and no io_uring. The answer may be some seconds old.
 */
bool ring_user_is_sequential(pid_t thread);
