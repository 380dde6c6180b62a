#include "cli/release.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/control/client.h"
#include "agent/control/stale_mount.h"
#include "cli/arguments.h"
#include "common/log.h"
#include "common/util.h"

/* --force waits for as long as data moves, and this long once it has stopped. */
#define STUCK_US (10 * US_PER_SECOND)
#define EXIT_PATIENCE_US (5 * US_PER_SECOND)

static int clear_dead(const char *mountpoint, struct error *error)
{
    AUTO_SLOT struct slot slot = SLOT_NONE;
    int result = slot_open(mountpoint, &slot, error);
    return result < 0 ? result : stale_mount_clear(mountpoint, &slot, error);
}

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

static int stop_while_moving(const char *mountpoint, const struct slot *slot, struct error *error)
{
    AUTO_CLOSE int fd = control_send(slot, REQUEST_STOP_BY_FORCE, error);
    if (fd < 0)
        return fd;
    g_autoptr(json_object) stats = NULL;
    for (uint64_t moved_us = now_us(); now_us() - moved_us < STUCK_US;) {
        struct pollfd reply = {.fd = fd, .events = POLLIN};
        if (poll_until(&reply, 1, now_us() + US_PER_SECOND) > 0)
            return reply_receive(fd, now_us() + CONTROL_PATIENCE_US, NULL, error);
        if (has_moved(mountpoint, &stats))
            moved_us = now_us();
    }
    return fail(error, -ETIMEDOUT, "bassd is stuck");
}

static int release_by_force(const char *mountpoint, const struct slot *slot,
                            const struct record *record, struct error *error)
{
    int result = stop_while_moving(mountpoint, slot, error);
    if (result == 0 || result == -EREMOTEIO)
        return result;

    /* With no socket but the lock, it is still starting, or already dying. */
    bool stuck = result == -ETIMEDOUT;
    if (stuck || (result == -ENOTCONN && slot_is_locked(slot)))
        process_kill(&record->main);
    if (stuck)
        process_kill(&record->volume);
    result = clear_dead(mountpoint, error);
    if (result < 0)
        return result;
    if (stuck)
        return fail(error, -EIO,
                    "%s is cleared, but its bassd was stuck and had to be killed: "
                    "what was not synced is lost",
                    mountpoint);
    log_info(result ? "cleared the stale mount at %s" : "nothing to clear at %s", mountpoint);
    return 0;
}

int release(const char *path, bool force)
{
    g_autofree char *mountpoint = resolve_mount_argument(path);
    AUTO_SLOT struct slot slot = SLOT_NONE;
    struct error error;
    if (slot_open(mountpoint, &slot, &error) < 0)
        return report(&error);
    struct record record = {0};
    slot_read(&slot, &record);

    int result = force ? release_by_force(mountpoint, &slot, &record, &error)
                       : control_call(mountpoint, REQUEST_STOP, UINT64_MAX, NULL, &error);
    if (!slot_is_locked(&slot))
        process_wait(&record.main, now_us() + EXIT_PATIENCE_US);
    return result < 0 ? report(&error) : EXIT_SUCCESS;
}

int release_if_dead(const char *path)
{
    g_autofree char *mountpoint = resolve_mount_argument(path);
    struct error error;
    int result = clear_dead(mountpoint, &error);
    if (result > 0)
        log_info("cleared the stale mount at %s", mountpoint);
    return result < 0 && result != -EBUSY ? report(&error) : EXIT_SUCCESS;
}
