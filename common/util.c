#include "common/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

void close_fd(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved;
}

uint64_t now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * US_PER_SECOND + (uint64_t)now.tv_nsec / 1000;
}

int poll_until(struct pollfd *watched, size_t count, uint64_t deadline_us)
{
    uint64_t now = now_us(), left_us = deadline_us > now ? deadline_us - now : 0;
    struct timespec left = {left_us / US_PER_SECOND, left_us % US_PER_SECOND * 1000};
    for (size_t i = 0; i < count; i++)
        watched[i].revents = 0;
    int ready = ppoll(watched, count, deadline_us == UINT64_MAX ? NULL : &left, NULL);
    return ready < 0 ? 0 : ready;
}

bool linux_is_at_least(const char *release)
{
    struct utsname system;
    return uname(&system) == 0 && strverscmp(system.release, release) >= 0;
}

void random_bytes(void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t n = getrandom((char *)bytes + done, length - done, 0);
        if (n >= 0)
            done += n;
        else if (errno != EINTR)
            abort();
    }
}

uint64_t random_id(void)
{
    uint64_t id = 0;
    while (id == 0)
        random_bytes(&id, sizeof id);
    return id;
}

int pread_all(int fd, void *buffer, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t n = pread(fd, (char *)buffer + done, length - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0 || errno != EINTR)
            return n == 0 ? -EIO : -errno;
    }
    return 0;
}

int pwrite_all(int fd, const void *buffer, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t n = pwrite(fd, (const char *)buffer + done, length - done, (off_t)(offset + done));
        if (n > 0)
            done += (size_t)n;
        else if (n == 0 || errno != EINTR)
            return n == 0 ? -EIO : -errno;
    }
    return 0;
}
