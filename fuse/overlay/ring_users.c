#include "fuse/overlay/ring_users.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "common/ring.h"
#include "common/util.h"

#define FORBIDDEN_SEALS (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)

/* Some thousands of mappings. A program can make the list as long as it likes. */
#define MAX_MAPS_BYTES (256 * KIB)

#define REMEMBERED_THREADS 256
#define REMEMBERED_US (10 * US_PER_SECOND)

/* A program's own FUSE server could keep us waiting, so none is asked. */
static bool describe(int fd, struct statx *status)
{
    return statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_UID, status) == 0;
}

/* All memfds but those of huge pages are in one file system, which is mounted nowhere. */
static bool is_memfd_of(int path_fd, uid_t user)
{
    AUTO_CLOSE int own_fd = memfd_create("bass-example", MFD_CLOEXEC);
    struct statx own, theirs;
    return describe(own_fd, &own) && describe(path_fd, &theirs) && theirs.stx_uid == user &&
           theirs.stx_dev_major == own.stx_dev_major && theirs.stx_dev_minor == own.stx_dev_minor;
}

const char *ring_user_open_memory(pid_t thread, uid_t user, int fd, int *opened_fd)
{
    static const char unfit[] = "the program's memory is no sealed memfd of a ring's size";
    if (thread == 0)
        return "the program is outside of bassd's PID namespace";
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", thread, fd);
    /* It could be anything, and to open a device or a FIFO has effects. */
    AUTO_CLOSE int path_fd = open(path, O_PATH | O_CLOEXEC);
    if (path_fd < 0)
        return errno == EACCES ? "bassd needs CAP_SYS_PTRACE to reach the program's memory" : unfit;

    AUTO_CLOSE int memory_fd =
        is_memfd_of(path_fd, user) ? lower_reopen(path_fd, O_RDWR | O_NONBLOCK) : -1;
    int seals = fcntl(memory_fd, F_GET_SEALS);
    struct stat status;
    if (seals < 0 || (seals & (RING_SEALS | FORBIDDEN_SEALS)) != RING_SEALS ||
        fstat(memory_fd, &status) < 0 || status.st_size != RING_BYTES)
        return unfit;
    *opened_fd = take_fd(&memory_fd);
    return NULL;
}

/* NULL if it is too long. */
static char *read_mappings(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    g_autofree char *text = g_malloc(MAX_MAPS_BYTES);
    size_t length = 0;
    for (ssize_t got = 1; got > 0; length += got)
        if (length == MAX_MAPS_BYTES ||
            (got = read(fd, text + length, MAX_MAPS_BYTES - length)) < 0)
            return NULL;
    text[length] = '\0';
    return g_steal_pointer(&text);
}

/* Threads first: that is quick, and it is programs with many that have long lists of mappings. */
static bool look_at_program(pid_t thread)
{
    char path[32];
    struct stat tasks;
    snprintf(path, sizeof path, "/proc/%d/task", thread);
    if (stat(path, &tasks) < 0 || tasks.st_nlink != 3) /* two, and one for each thread */
        return false;
    snprintf(path, sizeof path, "/proc/%d/maps", thread);
    g_autofree char *mappings = read_mappings(path);
    return mappings && strstr(mappings, RING_LIBRARY) && !strstr(mappings, "[io_uring]");
}

bool ring_user_is_sequential(pid_t thread)
{
    /* The thread and the time in one word, and the answer in its lowest bit. */
    static _Atomic uint64_t remembered[REMEMBERED_THREADS];
    _Atomic uint64_t *place = &remembered[(unsigned)thread % REMEMBERED_THREADS];
    uint64_t key = (uint64_t)thread << 32 | (uint32_t)(now_us() / REMEMBERED_US << 1),
             word = *place;
    if ((word & ~UINT64_C(1)) != key)
        *place = word = key | look_at_program(thread);
    return word & 1;
}
