/* What /proc says of the programs that use rings. Any thread may ask, with no lock. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/*
 * Opens what the thread has open as `fd`, if that is a memfd of this user's that will always have a
 * ring's size and be writable. Otherwise returns why not.
 */
const char *ring_user_open_memory(pid_t thread, uid_t user, int fd, int *memory_fd);

/*
 * Whether the thread's program has the library, no other thread and no io_uring. The answer may be
 * some seconds old, so it serves only for speed: the library makes sure for itself.
 */
bool ring_user_is_sequential(pid_t thread);
