#include "cli/release.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/control/client.h"
#include "agent/control/forced_stop.h"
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

static int release_by_force(const char *mountpoint, const struct slot *slot,
                            const struct record *record, struct error *error)
{
    int result = forced_stop(mountpoint, slot, STUCK_US, error);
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
