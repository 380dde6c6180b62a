#include "agent/transport/rbd/quiesce.h"

#include <errno.h>

#include "agent/handover/parcel.h"
#include "common/lock.h"
#include "common/quiesce.h"

static void complete(struct quiesce *quiesce, int result)
{
    if (quiesce->is_awaited)
        ceph.rbd_quiesce_complete(quiesce->handle, quiesce->watch, result);
    quiesce->is_awaited = false;
}

/* It must not wait: the thread that calls it also serves the writes that a freeze needs. */
static void on_quiesce(void *context)
{
    struct quiesce *quiesce = context;
    LOCKED(&quiesce->mutex);
    quiesce->snapshots++;
    quiesce->is_awaited = true;
    if (quiesce->answer == QUIESCE_ASK && parcel_say(quiesce->fd, QUIESCE_BEGIN))
        quiesce->unanswered++;
    else
        complete(quiesce, quiesce->answer == QUIESCE_AGREE ? 0 : -EBUSY);
}

/* librbd calls it once for each request, whatever the answer was. */
static void on_unquiesce(void *context)
{
    struct quiesce *quiesce = context;
    LOCKED(&quiesce->mutex);
    if (quiesce->snapshots > 0 && --quiesce->snapshots == 0)
        parcel_say(quiesce->fd, QUIESCE_END);
}

int quiesce_watch(struct quiesce *quiesce, const struct image *image, struct error *error)
{
    LOCKED(&quiesce->mutex);
    int result =
        ceph.rbd_quiesce_watch(image->handle, on_quiesce, on_unquiesce, quiesce, &quiesce->watch);
    if (result < 0)
        return image_fail(image, result, "watch for snapshots of", error);
    quiesce->handle = image->handle;
    return 0;
}

void quiesce_set_answer(struct quiesce *quiesce, enum quiesce_answer answer)
{
    LOCKED(&quiesce->mutex);
    quiesce->answer = answer;
    if (answer == QUIESCE_REFUSE)
        complete(quiesce, -EBUSY);
}

void quiesce_unwatch(struct quiesce *quiesce)
{
    if (!quiesce->handle)
        return;
    /* This waits for calls that are under way, and so for the mutex. */
    ceph.rbd_quiesce_unwatch(quiesce->handle, quiesce->watch);

    LOCKED(&quiesce->mutex);
    if (quiesce->snapshots > 0)
        parcel_say(quiesce->fd, QUIESCE_END);
    quiesce->snapshots = 0;
    quiesce->handle = NULL;
}

bool quiesce_take_answer(struct quiesce *quiesce)
{
    int result = parcel_receive(quiesce->fd, QUIESCE_DONE, 0, NULL, &(struct error){0});
    LOCKED(&quiesce->mutex);
    if (result == -ECONNRESET || --quiesce->unanswered == 0)
        complete(quiesce, result < 0 ? -EIO : 0);
    return result != -ECONNRESET;
}
