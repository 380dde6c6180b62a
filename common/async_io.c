#include "common/async_io.h"

#include <assert.h>
#include <errno.h>
#include <glib.h>
#include <libaio.h>
#include <stdlib.h>

/* How long finished transfers may lie unnoticed while others are awaited. */
#define REAP_TIMEOUT_NS (100L * 1000 * 1000)

struct async_io {
    io_context_t kernel;
    void (*on_progress)(void *context);
    void *context;
};

/* One call of async_io_run(). */
struct job {
    int fd;
    enum io_direction direction;
    const struct extent *next, *end; /* not yet submitted */
    size_t in_flight;
    int result;
    struct io_failure *failure;
};

int async_io_new(void (*on_progress)(void *context), void *context, struct async_io **io)
{
    struct async_io made = {.on_progress = on_progress, .context = context};
    int result = io_setup(ASYNC_IO_DEPTH, &made.kernel);
    if (result < 0)
        return result;
    *io = g_memdup2(&made, sizeof made);
    return 0;
}

void async_io_free(struct async_io *io)
{
    if (!io)
        return;
    io_destroy(io->kernel);
    g_free(io);
}

static void record_failure(struct job *job, const struct extent *extent, int result)
{
    if (job->result == 0) {
        job->result = result;
        *job->failure = (struct io_failure){job->direction, extent->offset, extent->length};
    }
    /* The reads are useless now, and a failing disk can spend seconds on each. */
    if (job->direction == IO_READ)
        job->next = job->end;
}

static void submit(const struct async_io *io, struct job *job)
{
    /* The kernel copies each request as it takes it, and hands back `data` with the result. */
    struct iocb requests[ASYNC_IO_DEPTH], *list[ASYNC_IO_DEPTH];
    size_t count = MIN(ASYNC_IO_DEPTH - job->in_flight, (size_t)(job->end - job->next));
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++) {
        const struct extent *extent = &job->next[i];
        (job->direction == IO_WRITE ? io_prep_pwrite : io_prep_pread)(
            &requests[i], job->fd, extent->data, extent->length, (long long)extent->offset);
        requests[i].data = (void *)extent;
        list[i] = &requests[i];
    }

    int taken = io_submit(io->kernel, (long)count, list);
    if (taken > 0) {
        job->next += taken;
        job->in_flight += taken;
    } else if (taken != -EAGAIN || job->in_flight == 0) {
        record_failure(job, job->next, -EOPNOTSUPP);
        job->next = job->end;
    }
}

static void reap(const struct async_io *io, struct job *job)
{
    /* Refilling by quarters keeps the disk busy without a wake-up for each transfer. */
    size_t wanted = job->next < job->end ? (job->in_flight + 3) / 4 : job->in_flight;
    struct io_event events[ASYNC_IO_DEPTH];
    struct timespec timeout = {.tv_nsec = REAP_TIMEOUT_NS};
    int count = io_getevents(io->kernel, (long)wanted, ASYNC_IO_DEPTH, events, &timeout);
    if (count == 0 || count == -EINTR)
        return;
    /* To return would free memory that the kernel still writes from. */
    if (count < 0)
        abort();

    assert((size_t)count <= job->in_flight);
    job->in_flight -= count;
    for (int i = 0; i < count; i++) {
        const struct extent *extent = events[i].data;
        long moved = (long)events[i].res;
        if (moved != (long)extent->length)
            record_failure(job, extent, moved >= 0 || moved == -EINVAL ? -EOPNOTSUPP : (int)moved);
    }
    if (io->on_progress)
        io->on_progress(io->context);
}

int async_io_run(struct async_io *io, int fd, enum io_direction direction,
                 const struct extent *extents, size_t count, struct io_failure *failure)
{
    if (count == 0)
        return 0;
    struct job job = {fd, direction, extents, extents + count, .failure = failure};
    while (job.next < job.end || job.in_flight > 0) {
        submit(io, &job);
        if (job.in_flight > 0)
            reap(io, &job);
    }
    return job.result;
}
