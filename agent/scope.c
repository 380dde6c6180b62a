#include "agent/scope.h"

#include <errno.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "agent/config/directories.h"
#include "agent/mount/subtrees.h"
#include "agent/mount/table.h"
#include "agent/mount/users.h"
#include "common/log.h"
#include "fuse/connection.h"

struct scope {
    const char *mountpoint;
    struct file_system *fs;
    char **directories;
    dev_t lower;
    _Atomic dev_t overlay;
    unsigned long flags;     /* of the mount point, as last seen */
    unsigned long unsettled; /* those that have changed, and that some have yet to follow */
    char *exposure;          /* the last that was logged */
};

struct scope *scope_new(const struct options *options, struct file_system *fs)
{
    struct scope *scope = g_new(struct scope, 1);
    *scope = (struct scope){
        .mountpoint = options->mountpoint,
        .fs = fs,
        .directories = overlay_option_directories(options),
    };
    return scope;
}

void scope_free(struct scope *scope)
{
    if (!scope)
        return;
    g_strfreev(scope->directories);
    g_free(scope->exposure);
    g_free(scope);
}

int scope_prepare(struct scope *scope, GPtrArray *warnings, struct error *error)
{
    return subtrees_prepare(file_system_lower(scope->fs), scope->directories, warnings, error);
}

/* The mount at the mount point, unless something has covered or replaced it. */
static const struct mount_entry *find_top(const struct scope *scope, const GPtrArray *table)
{
    const struct mount_entry *top = mount_table_at(table, scope->mountpoint);
    return top && top->device == scope->lower ? top : NULL;
}

/* A file system that is read-only itself refuses the overlay's writes, and takes them again at once
 * after the next remount. So only a mount that is read-only by itself counts. */
static unsigned long flags_of(const struct mount_entry *mount)
{
    static const struct {
        const char *word;
        unsigned long flag;
    } names[] = {
        {"ro", MS_RDONLY},     {"nosuid", MS_NOSUID},           {"nodev", MS_NODEV},
        {"noexec", MS_NOEXEC}, {"nosymfollow", MS_NOSYMFOLLOW},
    };
    g_auto(GStrv) words = g_strsplit(mount->options, ",", -1);
    unsigned long flags = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        flags |= g_strv_contains((const char *const *)words, names[i].word) ? names[i].flag : 0;
    return mount_has_super_option(mount, "ro") ? flags & ~MS_RDONLY : flags;
}

struct attachment {
    const struct scope *scope;
    int lower_fd, overlay_fd;
    struct error *error;
};

/* This thread has no descriptors, but /proc/self shows those of the main thread. */
static int attach(void *argument)
{
    const struct attachment *attachment = argument;
    g_autofree char *lower = g_strdup_printf("/proc/self/fd/%d", attachment->lower_fd);
    g_autofree char *overlay = g_strdup_printf("/proc/self/fd/%d", attachment->overlay_fd);
    return subtrees_attach(lower, overlay, attachment->scope->directories,
                           attachment->scope->mountpoint, attachment->error);
}

int scope_show(struct scope *scope, dev_t lower, struct overlay *overlay, struct error *error)
{
    AUTO_LOWER struct lower public = LOWER_NONE;
    int result = file_system_mount_again(scope->fs, &public, error);
    if (result < 0)
        return result;
    error_set(error, "cannot start a thread");
    result = connection_run_apart(
        attach, &(struct attachment){scope, public.mount_fd, overlay_detached_fd(overlay), error});
    if (result < 0)
        return result;
    scope->lower = lower;
    scope->overlay = overlay_device(overlay);
    scope->flags = fs_attributes_as_flags(public.attributes) &
                   (MS_NOSUID | MS_NODEV | MS_NOEXEC | MS_NOSYMFOLLOW);
    overlay_close_detached(overlay);
    return 0;
}

void scope_offer(const struct scope *scope, struct parcel *offer)
{
    parcel_put_number(offer, "scope.lower", scope->lower);
    parcel_put_number(offer, "scope.overlay", scope->overlay);
    parcel_put_number(offer, "scope.flags", scope->flags);
    parcel_put_number(offer, "scope.unsettled", scope->unsettled);
}

void scope_inherit(struct scope *scope, struct parcel *offer)
{
    scope->lower = parcel_number(offer, "scope.lower");
    scope->overlay = parcel_number(offer, "scope.overlay");
    scope->flags = parcel_number(offer, "scope.flags");
    scope->unsettled = parcel_number(offer, "scope.unsettled");
}

void scope_forget_overlay(struct scope *scope)
{
    scope->overlay = 0;
}

bool scope_has_overlay(const struct scope *scope)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    return mount_table_of(table, scope->overlay) != NULL;
}

char *scope_find_exposure(const struct scope *scope)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    return subtrees_find_exposure(
        &(struct subtrees){scope->directories, scope->lower, scope->overlay}, table);
}

void scope_watch(struct scope *scope)
{
    char *exposure = scope_find_exposure(scope);
    if (exposure && g_strcmp0(exposure, scope->exposure) != 0)
        log_warning("%s: %s", scope->mountpoint, exposure);
    g_free(scope->exposure);
    scope->exposure = exposure;
}

struct change {
    const char *path;
    unsigned long flags;
};

static int call_remount(void *argument)
{
    const struct change *change = argument;
    return mount(NULL, change->path, NULL, MS_REMOUNT | MS_BIND | change->flags, NULL) < 0 ? -errno
                                                                                           : 0;
}

/* Whether it is the overlay's on `top`, and its path leads to it. */
static bool is_ours(const struct scope *scope, const GPtrArray *table,
                    const struct mount_entry *top, const struct mount_entry *mount)
{
    return mount->device == scope->overlay && mount->parent_id == top->id &&
           mount_table_at(table, mount->path) == mount;
}

bool scope_flags_have_changed(const struct scope *scope)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *top = find_top(scope, table);
    return top && (scope->unsettled || flags_of(top) != scope->flags);
}

int scope_follow_flags(struct scope *scope, struct error *error)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *top = find_top(scope, table);
    if (!top)
        return 0;
    unsigned long wanted = flags_of(top), changed = scope->unsettled | (wanted ^ scope->flags);
    scope->flags = wanted;
    scope->unsettled = changed;
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        if (!is_ours(scope, table, top, mount))
            continue;
        struct change change = {mount->path, (flags_of(mount) & ~changed) | (wanted & changed)};
        int result =
            change.flags == flags_of(mount) ? 0 : connection_run_apart(call_remount, &change);
        if (result < 0)
            return fail(error, result, "cannot remount %s: %s", mount->path,
                        result == -EBUSY ? "a file is open for writing" : strerror(-result));
    }
    scope->unsettled = 0;
    return 0;
}

static int refuse_other_mounts(const struct scope *scope, const GPtrArray *table,
                               const struct mount_entry *top, struct error *error)
{
    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        const struct mount_entry *parent = mount_table_parent(table, mount);
        if (parent && (parent->device == scope->lower || parent->device == scope->overlay) &&
            mount->device != scope->overlay)
            return fail(error, -EBUSY, "%s is busy: something is mounted at %s", top->path,
                        mount->path);
        if (mount->device == scope->overlay && !(parent && parent->device == scope->lower))
            return fail(error, -EBUSY, "%s is busy: it is also mounted at %s", top->path,
                        mount->path);
    }
    return 0;
}

static int find_user(void *argument)
{
    const struct scope *scope = argument;
    return users_find(scope->lower, scope->overlay);
}

static int call_umount(void *path)
{
    return umount2(path, UMOUNT_NOFOLLOW) < 0 ? -errno : 0;
}

/*
 * The kernel tells whether a mount is busy only once all on top of it have gone. Putting those back
 * would leave whoever came in meanwhile below the overlay for good, so we look for users first.
 */
int scope_unmount(struct scope *scope, struct error *error)
{
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *top = find_top(scope, table);
    if (!top || !mount_table_of(table, scope->overlay))
        return 0;
    int result = refuse_other_mounts(scope, table, top, error);
    if (result < 0)
        return result;
    pid_t user = connection_run_apart(find_user, scope);
    if (user > 0)
        return fail(error, -EBUSY,
                    "%s is busy: process %d has a file or its working directory there", top->path,
                    user);

    for (unsigned i = 0; i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        if (is_ours(scope, table, top, mount) &&
            (result = connection_run_apart(call_umount, mount->path)) < 0)
            return fail(error, result, "cannot unmount %s: %s", mount->path,
                        result == -EBUSY ? "it is busy" : strerror(-result));
    }
    return 0;
}
