/* Requests that wait, and when they stop waiting. */
#include <errno.h>

#include "agent/volume/disk_state.h"
#include "common/log.h"

struct request *request_add(GQueue *list, enum request_kind kind, void *cookie)
{
    struct request *request = g_new(struct request, 1);
    *request = (struct request){
        .link.data = request,
        .kind = kind,
        .cookie = cookie,
        .arrived_us = now_us(),
    };
    g_queue_push_tail_link(list, &request->link);
    return request;
}

void request_answer(struct disk *disk, struct request *request, int result, const void *data)
{
    if (request->cookie)
        disk->config.answer(g_steal_pointer(&request->cookie), request->kind, result, data,
                            request->length);
}

void request_finish(struct disk *disk, GQueue *list, struct request *request, int result)
{
    request_answer(disk, request, result, NULL);
    disk->waiting_write_memory -= request->memory;
    g_queue_unlink(list, &request->link);
    g_free(request);
}

int requests_refusal(const struct disk *disk, enum request_kind kind)
{
    bool changes_data = kind == REQUEST_WRITE || kind == REQUEST_DISCARD;
    if (changes_data && (disk->config.inspecting || disk->config.options->read_only))
        return -EROFS;
    if (disk->ending || disk->fenced)
        return -EIO;
    if (disk->timed_out && (kind != REQUEST_READ || disk->down_since_us))
        return -EIO;
    if (kind == REQUEST_WRITE && (recovery_is_failing(disk) || disk->writers_failed) &&
        disk->queue.memory > disk->memory_limit)
        return -EIO;
    return 0;
}

/*
 * Fails those that arrived by `limit_us`, and returns the oldest left. One that has started stays
 * listed, because its command is still in flight.
 */
static const struct request *fail_older(struct disk *disk, GQueue *list, uint64_t limit_us)
{
    for (GList *link = list->head, *next; link; link = next) {
        struct request *request = link->data;
        next = link->next;
        if (request->arrived_us > limit_us)
            return request;
        if (request->started)
            request_answer(disk, request, -EIO, NULL);
        else
            request_finish(disk, list, request, -EIO);
    }
    return NULL;
}

/* The data stays queued: reads still see it, and it is stored if the target recovers. */
void requests_fail_writers(struct disk *disk)
{
    disk->writers_failed |= disk->writes.head != NULL;
    fail_older(disk, &disk->writes, UINT64_MAX);
    fail_older(disk, &disk->flushes, UINT64_MAX);
    fail_older(disk, &disk->chores, UINT64_MAX);
}

/* Since when the target has owed us something. A slow one that keeps working is never late. */
static uint64_t stuck_since_us(const struct disk *disk)
{
    uint64_t since_us = disk->down_since_us ?: UINT64_MAX;
    if (disk->queue.oldest && !recovery_is_failing(disk))
        since_us = MIN(since_us, disk->progress_us);

    /* A failing target answers, so only its present waiters count. */
    const GList *waiters[] = {disk->writes.head, disk->flushes.head};
    for (size_t i = 0; i < G_N_ELEMENTS(waiters); i++)
        if (waiters[i]) {
            const struct request *request = waiters[i]->data;
            since_us = MIN(since_us, MAX(request->arrived_us, disk->progress_us));
        }
    return since_us;
}

void requests_expire(struct disk *disk, uint64_t now, uint64_t *deadline_us)
{
    uint64_t timeout_us = disk->config.options->timeout_us;
    uint64_t give_up_us = deadline_after(stuck_since_us(disk), timeout_us);
    if (!disk->timed_out && now >= give_up_us) {
        disk->timed_out = true;
        log_error("no progress for %g s: I/O fails until the target is back",
                  (double)timeout_us / US_PER_SECOND);
        if (!disk->down_since_us)
            feature_set(&disk->stats->features.target, FEATURE_FAILED, "writes are stuck");
    }
    if (disk->timed_out || disk->fenced)
        requests_fail_writers(disk);
    else
        wake_by(deadline_us, give_up_us);

    uint64_t limit_us = now > timeout_us ? now - timeout_us : 0;
    if (disk->fenced || (disk->timed_out && disk->down_since_us))
        limit_us = UINT64_MAX;
    GQueue *lists[] = {&disk->reads, &disk->chores};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        const struct request *oldest = fail_older(disk, lists[i], limit_us);
        if (oldest)
            wake_by(deadline_us, deadline_after(oldest->arrived_us, timeout_us));
    }
}
