#include "agent/control/forced_stop.h"

#include <errno.h>

#include "agent/control/client.h"

/* Whether data has moved since `*earlier`. Sending the same writes again does not count. */
static bool has_moved(const char *mountpoint, json_object **earlier)
{
    json_object *stats;
    struct error ignored;
    if (control_call(mountpoint, REQUEST_STATS, now_us() + US_PER_SECOND, &stats, &ignored) < 0)
        return false;
    g_autoptr(json_object) before = *earlier;
    *earlier = stats;
    if (json_get_number(stats, "replays") != json_get_number(before, "replays"))
        return false;
    const char *signs[] = {"sent_bytes", "fetched_bytes", "sector_route_bytes",
                           "cache_route_bytes"};
    for (size_t i = 0; i < G_N_ELEMENTS(signs); i++)
        if (json_get_number(stats, signs[i]) != json_get_number(before, signs[i]))
            return true;
    return false;
}

int forced_stop(const char *mountpoint, const struct slot *slot, uint64_t stuck_us,
                struct error *error)
{
    AUTO_CLOSE int fd = control_send(slot, REQUEST_STOP_BY_FORCE, error);
    if (fd < 0)
        return fd;
    g_autoptr(json_object) stats = NULL;
    for (uint64_t moved_us = now_us(); now_us() - moved_us < stuck_us;) {
        struct pollfd reply = {.fd = fd, .events = POLLIN};
        if (poll_until(&reply, 1, now_us() + US_PER_SECOND) > 0)
            return reply_receive(fd, now_us() + CONTROL_PATIENCE_US, NULL, error);
        if (has_moved(mountpoint, &stats))
            moved_us = now_us();
    }
    return fail(error, -ETIMEDOUT, "bassd is stuck");
}
