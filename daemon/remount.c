/*
 * The kernel remounts the overlay read-only, or writable again, without a word to us. We see it in
 * the mount table, and do the same to the lower file system, which closes or opens its journal.
 */
#include <errno.h>
#include <string.h>

#include "agent/mount/table.h"
#include "common/log.h"
#include "common/util.h"
#include "daemon/instance.h"

/* We hear of a close or a delete a moment after the kernel has let the remount pass. */
#define SETTLE_US US_PER_SECOND
#define RETRY_US (10 * US_PER_MS)

static int close_journal(struct instance *instance, struct error *error)
{
    int result = instance_flush(instance, error);
    if (result < 0 || !instance->volume)
        return result;
    for (uint64_t deadline_us = now_us() + SETTLE_US;
         (result = lower_set_read_only(&instance->lower, true)) == -EBUSY &&
         now_us() < deadline_us;)
        g_usleep(RETRY_US);
    if (result < 0)
        return fail(error, result, "cannot close the journal of %s: %s",
                    instance->options.mountpoint,
                    result == -EBUSY ? "a file that was written or deleted is still open"
                                     : strerror(-result));
    instance->lower_is_read_only = true;
    return instance_flush(instance, error);
}

static int open_journal(struct instance *instance, struct error *error)
{
    int result = instance->lower_is_read_only ? lower_set_read_only(&instance->lower, false) : 0;
    if (result < 0)
        return fail(error, result, "cannot make the file system of %s writable again: %s",
                    instance->options.mountpoint, strerror(-result));
    instance->lower_is_read_only = false;
    return 0;
}

static int follow(struct instance *instance, bool read_only, struct error *error)
{
    const char *path = instance->options.mountpoint;
    if (instance->options.read_only)
        return read_only ? 0 : fail(error, -EROFS, "%s was mounted with ro: mount it anew", path);
    if (instance->phase == PHASE_FROZEN)
        return fail(error, -EBUSY, "%s was remounted while it is frozen", path);
    return (read_only ? close_journal : open_journal)(instance, error);
}

int instance_follow_remount(struct instance *instance, struct error *error)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_of(table, instance->visible_device);
    if (!instance->overlay || !mount)
        return 0;
    bool read_only = mount_has_super_option(mount, "ro");
    if (read_only == instance->shown_read_only && !instance->remount_is_partial)
        return 0;

    bool is_news = read_only != instance->shown_read_only;
    int result = follow(instance, read_only, error);
    instance->shown_read_only = read_only;
    instance->remount_is_partial = result < 0;
    if (is_news && result < 0)
        log_warning("%s", error->text);
    else if (result == 0)
        log_info("%s is now %s", instance->options.mountpoint,
                 read_only ? "read-only" : "writable");
    return result;
}
