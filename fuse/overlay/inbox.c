#include "fuse/overlay/inbox.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/log.h"
#include "common/util.h"

#define MAX_COPIED_BYTES (4 * MIB)

/* A pipe takes about this much of the kernel's memory itself. */
#define MIN_PIPED_BYTES (12 * KIB)

/*
 * A pipe has a slot for each page of its size. A request takes one for each page that it touches
 * and one for its header, and the kernel loses a request that does not fit.
 */
#define PIPE_BYTES (2 * KERNEL_MAX_TRANSFER)

struct inbox {
    struct kernel *kernel;
    int splice_fds[2]; /* empty between calls; -1 if the kernel gave no pipe that is large enough */
    unsigned max_pipes;
    _Atomic unsigned pipes;
    _Atomic uint64_t copied_bytes;
};

static bool open_pipe(int fds[2])
{
    if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0)
        return false;
    if (fcntl(fds[1], F_SETPIPE_SZ, (int)PIPE_BYTES) >= 0)
        return true;
    close_fd(&fds[0]);
    close_fd(&fds[1]);
    return false;
}

struct inbox *inbox_new(struct kernel *kernel)
{
    /* Most descriptors are left for the files that users have open. */
    struct rlimit descriptors = {0};
    getrlimit(RLIMIT_NOFILE, &descriptors);

    struct inbox *inbox = g_new0(struct inbox, 1);
    inbox->kernel = kernel;
    inbox->max_pipes = MIN(descriptors.rlim_cur / 3, UINT_MAX);
    inbox->splice_fds[0] = inbox->splice_fds[1] = -1;
    if (!open_pipe(inbox->splice_fds))
        log_warning("cannot make a pipe of %ju bytes (see fs.pipe-max-size): %s; writes that wait "
                    "will be kept in memory, beyond the limit",
                    (uintmax_t)PIPE_BYTES, strerror(errno));
    return inbox;
}

void inbox_free(struct inbox *inbox)
{
    if (!inbox)
        return;
    assert(inbox->pipes == 0 && inbox->copied_bytes == 0);
    close_fd(&inbox->splice_fds[0]);
    close_fd(&inbox->splice_fds[1]);
    g_free(inbox);
}

/* Returns a new pipe with the same contents, or -1: then the request is copied if it has to wait.
 */
static int duplicate_pipe(struct inbox *inbox, int source_fd, size_t length)
{
    int fds[2];
    if (length < MIN_PIPED_BYTES || inbox->pipes >= inbox->max_pipes || !open_pipe(fds))
        return -1;
    if (tee(source_fd, fds[1], length, SPLICE_F_NONBLOCK) == (ssize_t)length)
        inbox->pipes++;
    else
        close_fd(&fds[0]);
    close_fd(&fds[1]);
    return fds[0];
}

/* Reading empties a pipe, and only serving the request will tell whether it has to wait. */
static struct kept_request read_pipe(struct inbox *inbox, int fd, void *buffer, size_t length)
{
    struct kept_request kept = {.length = length, .pipe_fd = duplicate_pipe(inbox, fd, length)};
    ssize_t got = read(fd, kernel_request_in(buffer), length);
    /* Not an assertion: with whatever else is in the buffer, we would store wrong data. */
    if (got != (ssize_t)length) {
        log_error("a pipe gave back %zd of a request's %zu bytes", got, length);
        abort();
    }
    return kept;
}

ssize_t inbox_receive(struct inbox *inbox, void *buffer, struct kept_request *kept)
{
    if (inbox->copied_bytes < MAX_COPIED_BYTES || inbox->splice_fds[0] < 0) {
        ssize_t length = kernel_receive(inbox->kernel, buffer);
        if (length >= 0)
            *kept = (struct kept_request){.length = length, .pipe_fd = -1};
        return length;
    }

    /* Two pages more than the data: the kernel wants room for the headers too. */
    ssize_t length = splice(inbox->kernel->fd, NULL, inbox->splice_fds[1], NULL,
                            KERNEL_MAX_TRANSFER + 8 * KIB, 0);
    if (length < 0)
        return errno == ENODEV || errno == ECONNABORTED ? -ENODEV : -EAGAIN;
    *kept = read_pipe(inbox, inbox->splice_fds[0], buffer, length);
    return length;
}

static size_t protected_length(const struct kept_request *kept)
{
    return MIN(4 * KIB, kept->length - kept->protected_at);
}

void inbox_keep(struct inbox *inbox, void *buffer, struct kept_request *kept)
{
    assert(!kept->protected_copy && kept->protected_at < kept->length);
    if (kept->protected_at)
        kept->protected_copy = g_memdup2((char *)kernel_request_in(buffer) + kept->protected_at,
                                         protected_length(kept));
    if (kept->copy || kept->pipe_fd >= 0)
        return;
    kept->copy = g_memdup2(kernel_request_in(buffer), kept->length);
    inbox->copied_bytes += kept->length;
}

void inbox_restore(struct inbox *inbox, void *buffer, struct kept_request *kept)
{
    if (kept->copy) {
        memcpy(kernel_request_in(buffer), kept->copy, kept->length);
        return;
    }
    assert(kept->pipe_fd >= 0);
    AUTO_CLOSE int fd = take_fd(&kept->pipe_fd);
    inbox->pipes--;
    struct kept_request parked = *kept;
    *kept = read_pipe(inbox, fd, buffer, kept->length);
    if (parked.protected_copy)
        memcpy((char *)kernel_request_in(buffer) + parked.protected_at, parked.protected_copy,
               protected_length(&parked));
    g_free(parked.protected_copy);
}

void inbox_discard(struct inbox *inbox, struct kept_request *kept)
{
    if (kept->copy)
        inbox->copied_bytes -= kept->length;
    g_free(g_steal_pointer(&kept->copy));
    if (kept->pipe_fd >= 0)
        inbox->pipes--;
    close_fd(&kept->pipe_fd);
    g_free(g_steal_pointer(&kept->protected_copy));
}
