/* Small helpers with no home of their own. */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define KIB ((uint64_t)1024)
#define MIB (1024 * KIB)

#define US_PER_MS ((uint64_t)1000)
#define US_PER_SECOND ((uint64_t)1000000)

/* Closes the descriptor when its scope ends; take_fd() hands it on instead. */
#define AUTO_CLOSE __attribute__((cleanup(close_fd), unused))

/* Closes *fd unless it is negative, sets it to -1 and keeps errno. */
void close_fd(int *fd);

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline uint64_t round_down(uint64_t value, uint64_t unit)
{
    return value - value % unit;
}

static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
    return round_down(value + unit - 1, unit);
}

/* The monotonic clock, which all processes on a machine share. */
uint64_t now_us(void);

/* Stops at UINT64_MAX, which stands for never. */
static inline uint64_t deadline_after(uint64_t start_us, uint64_t duration_us)
{
    return duration_us > UINT64_MAX - start_us ? UINT64_MAX : start_us + duration_us;
}

/* poll() with a deadline on the clock of now_us(). Returns how many are ready; a signal gives 0. */
int poll_until(struct pollfd *watched, size_t count, uint64_t deadline_us);

/* Whether the running kernel is this release, such as "6.16", or a later one. */
bool linux_is_at_least(const char *release);

/* From the kernel, and fit for a key. */
void random_bytes(void *bytes, size_t length);

/* Never zero. */
uint64_t random_id(void);

/* Transfer all of the bytes or return a negative errno; the end of the file is -EIO. */
int pread_all(int fd, void *buffer, size_t length, uint64_t offset);
int pwrite_all(int fd, const void *buffer, size_t length, uint64_t offset);
