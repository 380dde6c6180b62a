/*
 * The kernel remounts the overlay read-only, or writable again, without a word to us. We see it in
 * the mount table, and do the same to the lower file system, which closes or opens its journal.
 * A change that arrives before we have looked opens the journal itself.
 */
#include <errno.h>
#include <string.h>

#include "agent/files/lock.h"
#include "agent/instance.h"
#include "agent/mount/table.h"
#include "common/log.h"
#include "common/util.h"

/* We hear of a close or a delete a moment after the kernel has let the remount pass. */
#define SETTLE_US US_PER_SECOND
#define RETRY_US (10 * US_PER_MS)

/* False too if the mount is gone. */
static bool is_shown_as(const struct instance *instance, const char *word)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    return mount_has_super_option(mount_table_of(table, instance->visible_device), word);
}

/* The flag comes first. While the mount is read-only no change is under way, and later ones wait.
 */
static int try_to_close_journal(struct instance *instance)
{
    LOCKED(&instance->journal_lock);
    instance->journal_is_closed = true;
    bool wanted = is_shown_as(instance, "ro");
    int result = wanted && instance->volume ? lower_set_read_only(&instance->lower, true) : 0;
    instance->journal_is_closed = wanted && result == 0;
    return result;
}

static int close_journal(struct instance *instance, struct error *error)
{
    int result = instance_flush(instance, error);
    if (result < 0)
        return result;
    uint64_t deadline_us = now_us() + SETTLE_US;
    while ((result = try_to_close_journal(instance)) == -EBUSY && now_us() < deadline_us)
        g_usleep(RETRY_US);
    if (result < 0)
        return fail(error, result, "cannot close the journal of %s: %s",
                    instance->options.mountpoint,
                    result == -EBUSY ? "a file that was written or deleted is still open"
                                     : strerror(-result));
    log_info("%s is now read-only", instance->options.mountpoint);
    return instance_flush(instance, error);
}

static int open_journal(struct instance *instance, struct error *error)
{
    LOCKED(&instance->journal_lock);
    if (!instance->journal_is_closed)
        return 0;
    int result = instance->volume ? lower_set_read_only(&instance->lower, false) : 0;
    if (result < 0)
        return fail(error, result, "cannot make the file system of %s writable again: %s",
                    instance->options.mountpoint, strerror(-result));
    instance->journal_is_closed = false;
    log_info("%s is now writable", instance->options.mountpoint);
    return 0;
}

void instance_prepare_change(void *context)
{
    struct instance *instance = context;
    struct error ignored; /* the change fails with EROFS, and the main thread logs why */
    if (instance->journal_is_closed)
        open_journal(instance, &ignored);
}

static int follow(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    bool is_closed = instance->options.read_only || instance->journal_is_closed;
    if (!is_shown_as(instance, is_closed ? "rw" : "ro"))
        return 0;
    if (instance->options.read_only)
        return fail(error, -EROFS, "%s was mounted with ro: mount it anew", path);
    if (instance->phase == PHASE_FROZEN)
        return fail(error, -EBUSY, "%s was remounted while it is frozen", path);
    return (is_closed ? open_journal : close_journal)(instance, error);
}

int instance_follow_remount(struct instance *instance, struct error *error)
{
    int result = instance->overlay ? follow(instance, error) : 0;
    if (result < 0 && !instance->remount_is_partial)
        log_warning("%s", error->text);
    instance->remount_is_partial = result < 0;
    return result;
}
