/*
 * All of this comes before the answer, while the writer keeps other writes away. Afterwards,
 * dropping a page could let a read overtake the next write.
 *
 * Changing a page needs its lock. The writer keeps one page locked until the answer: its last, if
 * it covers only a part of that and the rest is not cached. Such a page cannot be read, so it needs
 * no change. Retrieving takes no lock and leaves such a page out, which tells the two cases apart.
 */
#include "fuse/overlay/refusals.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "common/util.h"
#include "fuse/overlay/workers.h"

/* A kernel that locks more than we expect must not leave us and the writer waiting for ever. */
#define PATIENCE_SECONDS 2

struct refusal {
    fuse_req_t request;
    ssize_t result;
    struct overlay *overlay;
    fuse_ino_t id;
    uint64_t start, end; /* the bytes to take back */
    uint64_t last_page;  /* where the page of the last of them starts */

    /* What the file has from `start` on, if a mapping could have stores in the same pages. */
    char *old_bytes;
    ssize_t old_length; /* negative without them */

    sem_t taken_back;
};

/* Older kernels retrieve a locked page too, but they read it anew by themselves. */
static bool retrieves_only_readable_pages(void)
{
    return linux_is_at_least("7.2");
}

/* Returns NULL unless it has answered. */
static void *answer_if_stuck(void *argument)
{
    struct refusal *refusal = argument;
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    while (sem_clockwait(&refusal->taken_back, CLOCK_MONOTONIC, &deadline) < 0) {
        if (errno != EINTR) {
            reply_written(refusal->request, refusal->result);
            return refusal;
        }
    }
    return NULL;
}

static void drop_pages(const struct refusal *refusal, uint64_t start)
{
    if (start < refusal->end)
        fuse_lowlevel_notify_inval_inode(refusal->overlay->kernel.session, refusal->id,
                                         (off_t)start, (off_t)(refusal->end - start));
}

/*
 * Dropping a page would write a mapping's stores back, with the refused bytes among them. Returns
 * where the pages begin that are still to be dropped.
 */
static uint64_t restore_old_bytes(const struct refusal *refusal)
{
    if (refusal->old_length < 0)
        return refusal->start;
    size_t length = MIN((size_t)refusal->old_length, refusal->end - refusal->start);
    struct fuse_bufvec bytes = FUSE_BUFVEC_INIT(length);
    bytes.buf[0].mem = refusal->old_bytes;
    if (length > 0 && fuse_lowlevel_notify_store(refusal->overlay->kernel.session, refusal->id,
                                                 (off_t)refusal->start, &bytes, 0) < 0)
        return refusal->start;
    /* Refused bytes beyond the file's end would show when it grows. */
    return refusal->start + length;
}

static void take_back_and_answer(struct refusal *refusal)
{
    pthread_t guard;
    void *answered = NULL;
    bool serving = sem_trywait(&refusal->overlay->refusal_places) == 0;
    sem_init(&refusal->taken_back, 0, 0);
    if (serving && refusal->start < refusal->end &&
        pthread_create(&guard, NULL, answer_if_stuck, refusal) == 0) {
        drop_pages(refusal, restore_old_bytes(refusal));
        sem_post(&refusal->taken_back);
        pthread_join(guard, &answered);
    }
    /* After an early answer, the old bytes may have landed on those of a later write. */
    if (answered)
        drop_pages(refusal, refusal->start);
    else
        reply_written(refusal->request, refusal->result);
    if (serving)
        sem_post(&refusal->overlay->refusal_places);
    workers_end_awaiting_requests(refusal->overlay->workers);
    sem_destroy(&refusal->taken_back);
    g_free(refusal->old_bytes);
    g_free(refusal);
}

/* Nor is a page retrieved that lies wholly beyond the file's end, which cannot be read either. */
static void on_retrieved(fuse_req_t request, void *cookie, fuse_ino_t id, off_t offset,
                         struct fuse_bufvec *bytes)
{
    (void)id, (void)offset;
    struct refusal *refusal = cookie;
    if (fuse_buf_size(bytes) == 0)
        refusal->end = refusal->last_page;
    fuse_reply_none(request);
    take_back_and_answer(refusal);
}

void refusals_reply(fuse_req_t request, struct open_file *file, uint64_t offset, size_t size,
                    ssize_t result)
{
    uint64_t start = offset + MAX(result, 0), end = offset + size, page_size = getpagesize();
    uint64_t last_page = round_down(end - 1, page_size);
    struct refusal *refusal = g_new(struct refusal, 1);
    *refusal = (struct refusal){
        .request = request,
        .result = result,
        .overlay = overlay_of(request),
        .id = node_id(file->node),
        .start = start,
        .end = end,
        .last_page = last_page,
        .old_length = -1,
    };
    if (file->node->mappable_opens > 0) {
        refusal->old_bytes = g_malloc(end - start);
        refusal->old_length =
            absorber_read(file->absorber, refusal->old_bytes, end - start, start, false);
    }

    workers_begin_awaiting_requests(refusal->overlay->workers);
    bool may_be_locked = offset > last_page || end < last_page + page_size;
    if (may_be_locked && retrieves_only_readable_pages() &&
        fuse_lowlevel_notify_retrieve(refusal->overlay->kernel.session, refusal->id, 1,
                                      (off_t)refusal->last_page, refusal) == 0)
        return;
    if (may_be_locked)
        refusal->end = refusal->last_page;
    take_back_and_answer(refusal);
}

void refusals_drop_cache(struct overlay *overlay, const struct node *node)
{
    if (sem_trywait(&overlay->refusal_places) < 0)
        return;
    workers_begin_awaiting_requests(overlay->workers);
    fuse_lowlevel_notify_inval_inode(overlay->kernel.session, node_id(node), 0, 0);
    workers_end_awaiting_requests(overlay->workers);
    sem_post(&overlay->refusal_places);
}

void refusals_init(struct overlay *overlay)
{
    sem_init(&overlay->refusal_places, 0, WORKERS_MAX_THREADS);
}

void refusals_stop(struct overlay *overlay)
{
    for (int taken = 0; taken < WORKERS_MAX_THREADS;)
        taken += sem_wait(&overlay->refusal_places) == 0;
}

void refusals_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->retrieve_reply = on_retrieved;
}
