#include "agent/quiesce.h"

#include <errno.h>

#include "common/log.h"
#include "common/quiesce.h"
#include "common/util.h"

/* Ceph waits 50 s for the answer, and librbd ends the request 10 s after it at the latest. */
#define FREEZE_LIMIT_US (60 * US_PER_SECOND)

struct quiescence quiescence_new(const struct parts *parts)
{
    return (struct quiescence){
        .parts = parts, .fd = parts->device ? volume_quiesce_fd(device_volume(parts->device)) : -1};
}

bool quiescence_holds(struct quiescence *quiescence)
{
    quiescence->has_frozen &= freeze_state(quiescence->parts->freeze) == FREEZE_ON;
    return quiescence->has_frozen;
}

static int hold_still(struct quiescence *quiescence, struct error *error)
{
    const struct parts *parts = quiescence->parts;
    if (freeze_state(parts->freeze) == FREEZE_ON)
        return 0;
    int result = freeze_begin(parts->freeze, FREEZE_LIMIT_US, error);
    quiescence->has_frozen = result == 0;
    /* Another program has frozen it, or what lies on the device is not ours to freeze. */
    if (result == -EBUSY || result == -ENOENT)
        return device_flush(parts->device) < 0 ? fail(error, -EIO, "the flush has failed") : 0;
    return result;
}

void quiescence_serve(struct quiescence *quiescence)
{
    g_autoptr(Parcel) request = NULL;
    struct error error;
    if (parcel_receive(quiescence->fd, NULL, 0, &request, &error) < 0) {
        quiescence->fd = -1;
    } else if (!parcel_is(request, QUIESCE_BEGIN)) {
        if (quiescence_holds(quiescence) && freeze_cancel(quiescence->parts->freeze, &error) < 0)
            log_error("%s", error.text);
    } else if (hold_still(quiescence, &error) < 0) {
        log_error("a snapshot is refused: %s", error.text);
        parcel_refuse(quiescence->fd, &error);
    } else {
        parcel_say(quiescence->fd, QUIESCE_DONE);
    }
}
