#include "agent/commands.h"

#include <errno.h>
#include <string.h>

#include "agent/cache_hints.h"

/* mkfs and udev let go of a device a moment after they are done. */
#define IDLE_WAIT_MS 1000

static bool is_frozen(const struct parts *parts)
{
    return freeze_state(parts->freeze) == FREEZE_ON;
}

static int flush(const struct parts *parts, struct error *error)
{
    /* Freezing made everything durable, and what came since must wait for the thaw. */
    return is_frozen(parts) ? 0 : visible_flush(parts->visible, error);
}

static int grow(const struct parts *parts, json_object **result, struct error *error)
{
    const struct options *options = parts->options;
    if (!parts->device)
        return fail(error, -EINVAL,
                    "the source is a directory: grow its disk with resize2fs or xfs_growfs, and "
                    "the mount follows");
    if (options->read_only || is_frozen(parts))
        return fail(error, -EROFS, "%s cannot grow while it is %s", options->mountpoint,
                    options->read_only ? "read-only" : "frozen");

    const struct loop *loop = device_loop(parts->device);
    uint64_t before = loop_size(loop);
    int code = device_grow(parts->device, error);
    if (code == 0 && !parts->attached)
        code = file_system_grow(parts->fs, error) ?: flush(parts, error);
    if (code < 0)
        return code;
    *result = json_object_new_object();
    json_object_object_add(*result, "old_bytes", json_object_new_uint64(before));
    json_object_object_add(*result, "new_bytes", json_object_new_uint64(loop_size(loop)));
    json_object_object_add(*result, "partition",
                           json_object_new_uint64(device_region(parts->device)->partition));
    return 0;
}

/* bassctl finds the files' blocks itself, so that no open here waits for a lease or a thaw. */
static int open_cache(const struct parts *parts, int caller_fd, json_object **result,
                      struct error *error)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    int code = file_system_reach(parts->fs, &lower, error);
    if (code < 0)
        return code;
    /* Held appends have no blocks yet. With overlay=DIR, bassctl's opens drain them. */
    struct overlay *overlay = visible_overlay(parts->visible);
    if (overlay && !options_have_scope(parts->options) && !is_frozen(parts))
        overlay_drain(overlay);
    if ((code = reply_send_descriptor(caller_fd, lower.root_fd)) < 0)
        return fail(error, code, "cannot give bassctl the files of %s: %s",
                    parts->options->mountpoint, strerror(-code));
    uint64_t limit = volume_keep_limit(device_volume(parts->device));
    *result = json_object_new_object();
    json_object_object_add(*result, "keep_limit_bytes", json_object_new_uint64(limit));
    return 0;
}

static int fail_as_scattered(const char *path, struct error *error)
{
    return fail(error, -E2BIG,
                "what is kept on %s lies in too many separate extents: drop the mount point, and "
                "keep fewer files",
                path);
}

static int keep(const struct parts *parts, const struct request_extents *extents,
                json_object **result, struct error *error)
{
    const char *path = parts->options->mountpoint;
    int code = cache_hints_keep(device_volume(parts->device), extents);
    if (code == -E2BIG)
        return fail_as_scattered(path, error);
    if (code < 0 && code != -EDQUOT)
        return fail(error, code, "cannot fetch into the cache of %s (%s): see 'bassctl status'",
                    path, strerror(-code));
    *result = json_object_new_object();
    json_object_object_add(*result, "full", json_object_new_boolean(code == -EDQUOT));
    return 0;
}

static int drop(const struct parts *parts, const struct request_extents *extents,
                struct error *error)
{
    int code = cache_hints_drop(device_volume(parts->device), extents);
    if (code == -E2BIG)
        return fail_as_scattered(parts->options->mountpoint, error);
    if (code < 0)
        return fail(error, code, "cannot drop from the cache of %s: %s", parts->options->mountpoint,
                    strerror(-code));
    return 0;
}

static int use_cache(const struct parts *parts, const struct job *job, json_object **result,
                     struct error *error)
{
    const char *path = parts->options->mountpoint;
    if (!parts->device)
        return fail(error, -EINVAL, "%s has no cache, because its source is a directory", path);
    if (!parts->options->cache)
        return fail(error, -EINVAL, "%s has cache=off: mount it with cache=on or cache=DIR", path);
    if (job->request == REQUEST_KEEP)
        return keep(parts, job->extents, result, error);
    if (job->request == REQUEST_DROP)
        return drop(parts, job->extents, error);
    return open_cache(parts, job->fd, result, error);
}

static int detach(const struct parts *parts, struct error *error)
{
    if (!device_becomes_idle(parts->device, IDLE_WAIT_MS))
        return fail(error, -EBUSY, "%s is busy: it is mounted, or in use by a program",
                    parts->options->mountpoint);
    /* Before the device is freed, because the next user of its name is to wait for us. */
    status_set_stopping(parts->status, true);
    int result = device_detach(parts->device, error);
    status_set_stopping(parts->status, result == 0);
    return result;
}

/* Flushes and unmounts, or fails and leaves the mount as it was. */
static int unmount(const struct parts *parts, struct error *error)
{
    if (is_frozen(parts))
        return fail(error, -EBUSY, "%s is frozen: run 'bassctl thaw' first",
                    parts->options->mountpoint);
    struct error cause;
    int result = flush(parts, &cause);
    if (result < 0)
        return fail(error, result, "%s; it stays in place, unless you add --force", cause.text);
    return parts->attached ? detach(parts, error) : visible_unmount(parts->visible, error);
}

int command_run(const struct parts *parts, const struct job *job, json_object **result,
                struct error *error)
{
    switch (job->request) {
    case REQUEST_FLUSH:
        return flush(parts, error);
    case REQUEST_FREEZE:
        return freeze_begin(parts->freeze, job->limit_us, error);
    case REQUEST_THAW:
        return freeze_end(parts->freeze, error);
    case REQUEST_GROW:
        return grow(parts, result, error);
    case REQUEST_STOP:
        return unmount(parts, error);
    case REQUEST_REMOUNT:
        return remount_follow(parts->remount, is_frozen(parts), error);
    case REQUEST_CACHE:
    case REQUEST_KEEP:
    case REQUEST_DROP:
        return use_cache(parts, job, result, error);
    default:
        return 0;
    }
}
