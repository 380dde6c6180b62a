/* Taking a mount down, from the top: the visible mount, overlay, file system, loop and volume. */
#include <errno.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "agent/instance.h"
#include "agent/mount/table.h"
#include "agent/mount/xfs_uuid.h"
#include "common/log.h"
#include "common/util.h"
#include "fuse/connection.h"

/* The kernel reports a close, and udev lets go of a device, a moment after the fact. */
#define SETTLE_MS 1000
#define RETRY_US (5 * US_PER_MS)

static void note_file(const struct overlay_file *file, void *context)
{
    char **example = context;
    if (!*example)
        *example = g_strdup(file->path);
}

/* Unlike umount(2), this also sees files that were opened in other mount namespaces. */
static int refuse_open_files(struct instance *instance, struct error *error)
{
    for (uint64_t deadline_us = now_us() + SETTLE_MS * US_PER_MS;; g_usleep(RETRY_US)) {
        g_autofree char *example = NULL;
        overlay_list_files(instance->overlay, note_file, &example);
        if (!example)
            return 0;
        if (now_us() >= deadline_us)
            return fail(error, -EBUSY, "%s is busy: %s is open ('bassctl stats --files' lists all)",
                        instance->options.mountpoint, example);
    }
}

static bool becomes_unclaimed(const struct loop *loop, unsigned wait_ms)
{
    for (uint64_t deadline_us = now_us() + wait_ms * US_PER_MS; loop_is_claimed(loop);
         g_usleep(RETRY_US))
        if (now_us() >= deadline_us)
            return false;
    return true;
}

void instance_defer_unmount(const struct instance *instance, bool defer)
{
    if (instance->overlay)
        overlay_defer_unmount(instance->overlay, defer);
}

struct unmount {
    const char *path;
    int flags;
};

static int call_umount(void *argument)
{
    const struct unmount *unmount = argument;
    return umount2(unmount->path, unmount->flags | UMOUNT_NOFOLLOW) < 0 ? -errno : 0;
}

/* An unmount by anyone else waits for this thread, so its own must not. */
static int unmount_now(struct instance *instance, const char *path, int flags)
{
    instance_defer_unmount(instance, false);
    int result = connection_run_apart(call_umount, &(struct unmount){path, flags});
    instance_defer_unmount(instance, true);
    return result;
}

static int unmount_visible(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, path);
    const struct mount_entry *other = mount_table_of(table, instance->visible_device);
    if (!other)
        return 0;
    if (mount && mount->device == instance->visible_device)
        other = mount_table_bind_of(table, mount);
    if (other && strcmp(other->path, path) == 0)
        return fail(error, -EBUSY, "%s is busy: something else is mounted over it", path);
    if (other)
        return fail(error, -EBUSY, "%s is busy: it is also mounted at %s", path, other->path);

    int result = unmount_now(instance, path, 0);
    if (result == 0)
        return 0;
    if (result != -EBUSY)
        return fail(error, result, "cannot unmount %s: %s", path, strerror(-result));
    return fail(error, -EBUSY,
                "%s is busy: a program has a file or its working directory there ('fuser -vm' "
                "lists them), or something is mounted inside",
                path);
}

/*
 * Every new mount namespace gets a copy of our mount, and an idle copy must not hold it up. A file
 * system that could be made read-only is clean on disk and has no writer anywhere.
 */
static int retire_lower(struct instance *instance)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    struct error ignored;
    int result = instance_reach_lower(instance, &lower, &ignored);
    return result == 0 ? lower_set_read_only(&lower, true) : result == -ENOENT ? 0 : result;
}

static int release_attachment(struct instance *instance, struct error *error)
{
    struct loop *loop = &instance->loop;
    if (!becomes_unclaimed(loop, SETTLE_MS))
        return fail(error, -EBUSY, "%s is busy: it is mounted, or in use by a program", loop->path);
    instance->phase = PHASE_STOPPING; /* the next user of this device's name is to wait for us */
    if (loop_release(loop, 3 * SETTLE_MS) || !loop_reopen(loop->id, loop))
        return 0;
    instance->phase = PHASE_SERVING;
    loop_limit_requests(loop);
    return fail(error, -EBUSY, "%s is busy: a program has it open", loop->path);
}

int instance_unmount(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    if (instance->phase == PHASE_FROZEN)
        return fail(error, -EBUSY, "%s is frozen: run 'bassctl thaw' first", path);
    struct error cause;
    int result = instance_flush(instance, &cause);
    if (result < 0)
        return fail(error, result, "%s; it stays in place, unless you add --force", cause.text);
    if (instance->attach_only)
        return release_attachment(instance, error);

    if (instance->overlay)
        result = refuse_open_files(instance, error);
    if (result == 0)
        result = unmount_visible(instance, error);
    if (result == 0 && !instance->overlay && retire_lower(instance) == -EBUSY)
        return fail(error, -EBUSY,
                    "%s is busy: it is unmounted here, but a program in another mount namespace "
                    "is writing to it; bassd ends when that mount has gone",
                    path);
    return result;
}

static void detach_visible(struct instance *instance)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, instance->options.mountpoint);
    if (!mount || !instance->visible_device || mount->device != instance->visible_device)
        return;
    int result = unmount_now(instance, mount->path, MNT_DETACH);
    if (result < 0)
        log_warning("cannot unmount %s: %s", mount->path, strerror(-result));
}

static int stop_overlay(struct instance *instance)
{
    pthread_mutex_lock(&instance->overlay_lock);
    struct overlay *overlay = g_steal_pointer(&instance->overlay);
    pthread_mutex_unlock(&instance->overlay_lock);
    return overlay ? overlay_stop(overlay) : 0;
}

/* Afterwards the file system is on the volume in full, and nothing can change it any more. */
static int stop_lower(struct instance *instance)
{
    /* Unmounting reports no errors, so look for them first. */
    int root_fd = instance->lower.root_fd;
    int result = root_fd >= 0 && instance->volume && syncfs(root_fd) < 0 ? -errno : 0;
    lower_close(&instance->lower);
    if (instance->loop.fd < 0 || instance->attach_only ||
        becomes_unclaimed(&instance->loop, SETTLE_MS / 4))
        return result;

    AUTO_LOWER struct lower lower = LOWER_NONE;
    struct error ignored;
    int reached = instance_reach_lower(instance, &lower, &ignored);
    if (reached < 0)
        return reached == -ENOENT ? result : reached;
    if (lower_set_read_only(&lower, true) < 0)
        log_warning("%s is still in use: what was written is kept, and further use will fail",
                    instance->options.mountpoint);
    int shut = lower_shut_down(&lower, true);
    return result < 0 ? result : shut;
}

static void keep_first(int *first, struct error *error, int result, const struct error *cause)
{
    if (*first == 0 && result < 0) {
        *first = result;
        *error = *cause;
    }
}

int instance_stop(struct instance *instance, struct error *error)
{
    int result = 0;
    struct error cause;
    if (instance->phase == PHASE_FROZEN)
        keep_first(&result, error, instance_thaw(instance, &cause), &cause);
    instance->phase = PHASE_STOPPING;
    if (instance->server && (instance->overlay || instance->loop.fd >= 0))
        keep_first(&result, error, instance_flush(instance, &cause), &cause);

    detach_visible(instance);
    int overlay_result = stop_overlay(instance);
    int lower_result = stop_lower(instance);
    int lost = overlay_result ?: lower_result;
    error_set(&cause, "writes to %s were lost: %s", instance->options.mountpoint, strerror(-lost));
    keep_first(&result, error, lost, &cause);

    watchdog_stop(instance);
    loop_release(&instance->placeholder, 0);
    loop_release(&instance->loop, SETTLE_MS);
    close_fd(&instance->directory_fd);
    if (instance->volume)
        keep_first(&result, error, volume_stop(g_steal_pointer(&instance->volume), &cause), &cause);

    if (instance->slot.lock_fd >= 0) {
        xfs_uuid_forget(instance->slot.directory_fd, instance->region.uuid);
        slot_clear(&instance->slot);
    }
    server_stop(g_steal_pointer(&instance->server));
    slot_close(&instance->slot);
    return result;
}
