#include "agent/visible.h"

#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/features.h"
#include "agent/handover/saved_loop.h"
#include "agent/mount/table.h"
#include "agent/scope.h"
#include "common/log.h"
#include "common/util.h"
#include "fuse/connection.h"

/* The kernel reports a close a moment after the fact. */
#define SETTLE_US US_PER_SECOND
#define RETRY_US (5 * US_PER_MS)

#define OVERLAY_HAS_ENDED "its directories have been unmounted"

struct visible {
    const struct options *options;
    struct stats *stats;
    struct device *device;
    struct file_system *fs;
    dev_t number;            /* the mount's device number; 0 until it is shown */
    struct loop placeholder; /* the block device that a fuseblk mount must name */
    pthread_mutex_t lock;    /* for clearing `overlay`, and for other threads to use it */
    struct overlay *overlay;
    struct scope *scope; /* with overlay=DIR; otherwise NULL */
    int lost;            /* the last error of an overlay that has ended, or 0 */
    bool lost_is_reported;
};

struct visible *visible_new(const struct options *options, struct stats *stats,
                            struct device *device, struct file_system *fs)
{
    struct visible *visible = g_new(struct visible, 1);
    *visible = (struct visible){
        .options = options,
        .stats = stats,
        .device = device,
        .fs = fs,
        .scope = options_have_scope(options) ? scope_new(options, fs) : NULL,
        .placeholder = LOOP_NONE,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    return visible;
}

void visible_free(struct visible *visible)
{
    assert(!visible || !visible->overlay);
    if (visible)
        scope_free(visible->scope);
    g_free(visible);
}

/* While on, another process's umount(2) of the overlay returns only once all is durable. */
static void defer_unmount(const struct visible *visible, bool defer)
{
    if (visible->overlay)
        overlay_defer_unmount(visible->overlay, defer);
}

static bool shows_file_system(const struct visible *visible)
{
    return !visible->options->overlay || visible->scope;
}

static struct overlay_config configure_overlay(const struct visible *visible,
                                               void (*prepare_change)(void *context), void *context)
{
    const struct lower *lower = file_system_lower(visible->fs);
    return (struct overlay_config){
        .options = visible->options,
        .stats = visible->stats,
        .lower_fd = lower->root_fd,
        .volume = device_volume(visible->device),
        .block_device = visible->placeholder.fd >= 0 ? visible->placeholder.path : NULL,
        .mount_attributes = lower->attributes,
        .prepare_change = prepare_change,
        .context = context,
    };
}

static int start_overlay(struct visible *visible, void (*prepare_change)(void *context),
                         void *context, struct error *error)
{
    /* Without a block device the overlay mounts as plain FUSE, and `syncfs` says so. */
    loop_attach_placeholder(&visible->placeholder, error);
    struct overlay_config config = configure_overlay(visible, prepare_change, context);
    return overlay_start(&config, &visible->overlay, error);
}

static int show_file_system(struct visible *visible, struct error *error)
{
    dev_t number = device_loop(visible->device)->device;
    int result = visible->scope ? scope_show(visible->scope, number, visible->overlay, error)
                                : file_system_move_to_mountpoint(visible->fs, error);
    if (result == 0)
        visible->number = number;
    return result;
}

static int find_overlay(struct visible *visible, struct error *error)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, visible->options->mountpoint);
    if (!mount_is_overlay(mount))
        return fail(error, -ENOENT, "the new mount is missing from " MOUNT_TABLE_PATH);
    visible->number = mount->device;
    return 0;
}

int visible_show(struct visible *visible, void (*prepare_change)(void *context), void *context,
                 GPtrArray *warnings, struct error *error)
{
    assert(!visible->number);
    int result = visible->scope ? scope_prepare(visible->scope, warnings, error) : 0;
    if (result == 0 && visible->options->overlay)
        result = start_overlay(visible, prepare_change, context, error);
    if (result == 0)
        result = (shows_file_system(visible) ? show_file_system : find_overlay)(visible, error);
    if (result == 0)
        defer_unmount(visible, true);
    return result;
}

void visible_offer(const struct visible *visible, struct parcel *offer)
{
    parcel_put_number(offer, "visible.device", visible->number);
    parcel_put_number(offer, "visible.lost-errno", -visible->lost);
    parcel_put_number(offer, "visible.lost-is-reported", visible->lost_is_reported);
    parcel_put_number(offer, "visible.has-overlay", visible->overlay != NULL);
    saved_loop_put(offer, "visible.placeholder", &visible->placeholder);
    if (visible->scope)
        scope_offer(visible->scope, offer);
    if (visible->overlay)
        overlay_offer(visible->overlay, offer);
}

int visible_inherit(struct visible *visible, void (*prepare_change)(void *context), void *context,
                    struct parcel *offer, struct error *error)
{
    visible->number = parcel_number(offer, "visible.device");
    visible->lost = -(int)parcel_number(offer, "visible.lost-errno");
    visible->lost_is_reported = parcel_number(offer, "visible.lost-is-reported");
    visible->placeholder = saved_loop_take(offer, "visible.placeholder");
    if (visible->scope)
        scope_inherit(visible->scope, offer);
    if (!parcel_number(offer, "visible.has-overlay")) {
        if (visible->scope)
            features_set_no_overlay(visible->stats, OVERLAY_HAS_ENDED);
        return 0;
    }
    struct overlay_config config = configure_overlay(visible, prepare_change, context);
    int result = overlay_inherit(&config, offer, &visible->overlay, error);
    defer_unmount(visible, true);
    return result;
}

static void stop_overlay(struct visible *visible)
{
    pthread_mutex_lock(&visible->lock);
    struct overlay *overlay = g_steal_pointer(&visible->overlay);
    pthread_mutex_unlock(&visible->lock);
    if (overlay)
        visible->lost = overlay_stop(overlay);
}

/* Afterwards nothing of ours keeps the file system, so its own unmount leaves it clean. */
static void go_on_without_overlay(struct visible *visible)
{
    /* umount(2) of the last directory returns when this closes. */
    AUTO_CLOSE int connection_fd = overlay_hold_connection(visible->overlay);
    scope_forget_overlay(visible->scope);
    stop_overlay(visible);
    file_system_let_go(visible->fs);
    features_set_no_overlay(visible->stats, OVERLAY_HAS_ENDED);
}

bool visible_outlive_overlay(struct visible *visible)
{
    if (!visible->scope || scope_has_overlay(visible->scope))
        return false;
    go_on_without_overlay(visible);
    return true;
}

void visible_watch(struct visible *visible)
{
    if (visible->scope)
        scope_watch(visible->scope);
}

/* For what uses the overlay's mounts: an unmount that waited for this thread could be its own. */
static int run_undeferred(struct visible *visible, int (*work)(struct scope *, struct error *),
                          struct error *error)
{
    defer_unmount(visible, false);
    int result = work(visible->scope, error);
    defer_unmount(visible, true);
    return result;
}

int visible_follow_flags(struct visible *visible, struct error *error)
{
    return scope_flags_have_changed(visible->scope)
               ? run_undeferred(visible, scope_follow_flags, error)
               : 0;
}

char *visible_find_exposure(const struct visible *visible)
{
    return visible->scope ? scope_find_exposure(visible->scope) : NULL;
}

struct overlay *visible_overlay(const struct visible *visible)
{
    return visible->overlay;
}

bool visible_is_mounted(const struct visible *visible)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    return mount_table_of(table, visible->number) != NULL;
}

bool visible_has_super_option(const struct visible *visible, const char *word)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    return mount_has_super_option(mount_table_of(table, visible->number), word);
}

/* Whether the mount point leads to our mount, and not to one that covers or replaced it. */
static bool is_on_top(const struct visible *visible)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, visible->options->mountpoint);
    return mount && visible->number && mount->device == visible->number;
}

bool visible_has_shut_down(const struct visible *visible)
{
    /* Only XFS shows it this way. An overlay would have to answer the stat() itself. */
    struct stat root;
    return shows_file_system(visible) && strcmp(file_system_type(visible->fs), "xfs") == 0 &&
           is_on_top(visible) && stat(visible->options->mountpoint, &root) < 0 && errno == EIO;
}

void visible_list_files(struct visible *visible,
                        void (*visit)(const struct overlay_file *file, void *context),
                        void *context)
{
    pthread_mutex_lock(&visible->lock);
    if (visible->overlay)
        overlay_list_files(visible->overlay, visit, context);
    pthread_mutex_unlock(&visible->lock);
}

void visible_warn_of_modes(struct visible *visible, GPtrArray *warnings)
{
    pthread_mutex_lock(&visible->lock);
    if (visible->overlay)
        overlay_warn_of_modes(visible->overlay, warnings);
    pthread_mutex_unlock(&visible->lock);
}

int visible_flush(struct visible *visible, struct error *error)
{
    int result = visible->overlay ? overlay_sync(visible->overlay) : file_system_flush(visible->fs);
    if (result == 0 && visible->lost && !visible->lost_is_reported) {
        result = visible->lost;
        visible->lost_is_reported = true;
    }
    if (result < 0)
        return fail(error, result, "not everything written to %s could be made durable (%s)",
                    visible->options->mountpoint, overlay_strerror(result));
    return 0;
}

int visible_pause(struct visible *visible)
{
    return visible->overlay ? overlay_pause(visible->overlay) : 0;
}

void visible_resume(struct visible *visible)
{
    if (visible->overlay)
        overlay_resume(visible->overlay);
}

static void note_file(const struct overlay_file *file, void *context)
{
    char **example = context;
    if (!*example)
        *example = g_strdup(file->path);
}

/* Unlike umount(2), this also sees files that were opened in other mount namespaces. */
static int refuse_open_files(struct visible *visible, struct error *error)
{
    for (uint64_t deadline_us = now_us() + SETTLE_US;; g_usleep(RETRY_US)) {
        g_autofree char *example = NULL;
        visible_list_files(visible, note_file, &example);
        if (!example)
            return 0;
        if (now_us() >= deadline_us)
            return fail(error, -EBUSY, "%s is busy: %s is open ('bassctl stats --files' lists all)",
                        visible->options->mountpoint, example);
    }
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
static int unmount_now(struct visible *visible, int flags)
{
    struct unmount unmount = {visible->options->mountpoint, flags};
    defer_unmount(visible, false);
    int result = connection_run_apart(call_umount, &unmount);
    defer_unmount(visible, true);
    return result;
}

static int unmount_only_mount(struct visible *visible, struct error *error)
{
    const char *path = visible->options->mountpoint;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, path);
    const struct mount_entry *other = mount_table_of(table, visible->number);
    if (!other)
        return 0;
    if (mount && mount->device == visible->number)
        other = mount_table_bind_of(table, mount);
    if (other && strcmp(other->path, path) == 0)
        return fail(error, -EBUSY, "%s is busy: something else is mounted over it", path);
    if (other)
        return fail(error, -EBUSY, "%s is busy: it is also mounted at %s", path, other->path);

    int result = visible->scope ? run_undeferred(visible, scope_unmount, error) : 0;
    if (result < 0)
        return result;
    if ((result = unmount_now(visible, 0)) == 0)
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
 * system that could be made read-only is clean on its device and has no writer anywhere.
 */
static bool has_writer_elsewhere(struct visible *visible)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    struct error ignored;
    int result = file_system_reach(visible->fs, &lower, &ignored);
    return (result ?: lower_set_read_only(&lower, true)) == -EBUSY;
}

int visible_unmount(struct visible *visible, struct error *error)
{
    int result = refuse_open_files(visible, error) ?: unmount_only_mount(visible, error);
    if (result == 0 && visible->scope && visible->overlay)
        go_on_without_overlay(visible);
    if (result == 0 && !visible->overlay && has_writer_elsewhere(visible))
        return fail(error, -EBUSY,
                    "%s is busy: it is unmounted here, but a program in another mount namespace "
                    "is writing to it; bassd ends when that mount has gone",
                    visible->options->mountpoint);
    return result;
}

int visible_stop(struct visible *visible)
{
    int result = is_on_top(visible) ? unmount_now(visible, MNT_DETACH) : 0;
    if (result < 0)
        log_warning("cannot unmount %s: %s", visible->options->mountpoint, strerror(-result));

    stop_overlay(visible);
    loop_release(&visible->placeholder, 0);
    return visible->lost;
}
