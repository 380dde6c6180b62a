#include "agent/remount.h"

#include <errno.h>
#include <string.h>

#include "common/lock.h"
#include "common/log.h"
#include "common/util.h"

/* We hear of a close or a delete a moment after the kernel has let the remount pass. */
#define SETTLE_US US_PER_SECOND
#define RETRY_US (10 * US_PER_MS)

struct remount {
    const struct options *options;
    struct file_system *fs;
    struct visible *visible;
    pthread_mutex_t journal_lock; /* for changing the next field, as the overlay's threads may */
    _Atomic bool journal_is_closed;
    _Atomic bool is_partial;
};

struct remount *remount_new(const struct options *options, struct file_system *fs,
                            struct visible *visible)
{
    struct remount *remount = g_new(struct remount, 1);
    *remount = (struct remount){
        .options = options,
        .fs = fs,
        .visible = visible,
        .journal_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return remount;
}

void remount_free(struct remount *remount)
{
    g_free(remount);
}

/* A directory's file system has other users, and is not ours to remount. */
static int set_read_only(const struct remount *remount, bool read_only)
{
    if (remount->options->source.kind == SOURCE_DIRECTORY)
        return 0;
    return lower_set_read_only(file_system_lower(remount->fs), read_only);
}

/* The flag comes first: while the mount is read-only no change runs, and later ones wait. */
static int try_to_close_journal(struct remount *remount)
{
    LOCKED(&remount->journal_lock);
    remount->journal_is_closed = true;
    bool wanted = visible_has_super_option(remount->visible, "ro");
    int result = wanted ? set_read_only(remount, true) : 0;
    remount->journal_is_closed = wanted && result == 0;
    return result;
}

static int close_journal(struct remount *remount, struct error *error)
{
    int result = visible_flush(remount->visible, error);
    if (result < 0)
        return result;
    uint64_t deadline_us = now_us() + SETTLE_US;
    while ((result = try_to_close_journal(remount)) == -EBUSY && now_us() < deadline_us)
        g_usleep(RETRY_US);
    if (result < 0)
        return fail(error, result, "cannot close the journal of %s: %s",
                    remount->options->mountpoint,
                    result == -EBUSY ? "a file that was written or deleted is still open"
                                     : strerror(-result));
    log_info("%s is now read-only", remount->options->mountpoint);
    return visible_flush(remount->visible, error);
}

static int open_journal(struct remount *remount, struct error *error)
{
    LOCKED(&remount->journal_lock);
    if (!remount->journal_is_closed)
        return 0;
    int result = set_read_only(remount, false);
    if (result < 0)
        return fail(error, result, "cannot make the file system of %s writable again: %s",
                    remount->options->mountpoint, strerror(-result));
    remount->journal_is_closed = false;
    log_info("%s is now writable", remount->options->mountpoint);
    return 0;
}

void remount_prepare_change(void *context)
{
    struct remount *remount = context;
    struct error ignored; /* the change fails with EROFS, and the main thread logs why */
    if (remount->journal_is_closed)
        open_journal(remount, &ignored);
}

static int follow(struct remount *remount, bool frozen, struct error *error)
{
    const char *path = remount->options->mountpoint;
    bool is_closed = remount->options->read_only || remount->journal_is_closed;
    if (!visible_has_super_option(remount->visible, is_closed ? "rw" : "ro"))
        return 0;
    if (remount->options->read_only)
        return fail(error, -EROFS, "%s was mounted with ro: mount it anew", path);
    if (frozen)
        return fail(error, -EBUSY, "%s was remounted while it is frozen", path);
    return (is_closed ? open_journal : close_journal)(remount, error);
}

int remount_follow(struct remount *remount, bool frozen, struct error *error)
{
    int result = 0;
    if (options_have_scope(remount->options))
        result = visible_follow_flags(remount->visible, error);
    else if (visible_overlay(remount->visible))
        result = follow(remount, frozen, error);
    if (result < 0 && !remount->is_partial)
        log_warning("%s", error->text);
    remount->is_partial = result < 0;
    return result;
}

bool remount_is_partial(const struct remount *remount)
{
    return remount->is_partial;
}

void remount_save(const struct remount *remount, struct parcel *state)
{
    parcel_put_number(state, "remount.journal-is-closed", remount->journal_is_closed);
}

void remount_restore(struct remount *remount, struct parcel *state)
{
    remount->journal_is_closed = parcel_number(state, "remount.journal-is-closed");
}
