#include "agent/file_system.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "agent/control/registry.h"
#include "agent/mount/directory.h"
#include "agent/mount/table.h"
#include "agent/mount/xfs_uuid.h"
#include "common/log.h"
#include "common/util.h"

/* The kernel lets go of the device a moment after the last mount is closed. */
#define UNMOUNT_WAIT_MS 250

enum state {
    UNMOUNTED,
    PRIVATE, /* `lower` is open */
    PUBLIC,  /* at the mount point, where anyone may unmount it */
};

struct file_system {
    const struct options *options;
    struct device *device;
    int directory_fd; /* locks a source directory, and keeps its disk from being unmounted */
    const char *type;
    char *errors_path;   /* ext4's count of errors, in sysfs */
    uint64_t old_errors; /* that count when we mounted */

    pthread_mutex_t lock; /* for changing the next two, and for other threads to read them */
    enum state state;
    struct lower lower;
};

struct file_system *file_system_new(const struct options *options, struct device *device)
{
    assert(!device == (options->source.kind == SOURCE_DIRECTORY));
    struct file_system *fs = g_new(struct file_system, 1);
    *fs = (struct file_system){
        .options = options,
        .device = device,
        .directory_fd = -1,
        .type = "",
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .lower = LOWER_NONE,
    };
    return fs;
}

void file_system_free(struct file_system *fs)
{
    if (!fs)
        return;
    assert(fs->state == UNMOUNTED && fs->directory_fd < 0);
    g_free(fs->errors_path);
    g_free(fs);
}

/* XFS has no such file, and so counts none. */
static uint64_t count_errors(const struct file_system *fs)
{
    g_autofree char *text = NULL;
    if (!fs->errors_path || !g_file_get_contents(fs->errors_path, &text, NULL, NULL))
        return 0;
    return g_ascii_strtoull(text, NULL, 10);
}

static void note_mounted(struct file_system *fs, const char *type)
{
    fs->state = PRIVATE;
    fs->type = g_intern_string(type);
    struct stat root;
    if (fstat(fs->lower.root_fd, &root) < 0)
        return;
    g_autofree char *link =
        g_strdup_printf("/sys/dev/block/%u:%u", major(root.st_dev), minor(root.st_dev));
    g_autofree char *device = g_file_read_link(link, NULL);
    g_autofree char *name = g_path_get_basename(device ?: link);
    fs->errors_path = g_strdup_printf("/sys/fs/ext4/%s/errors_count", name);
    fs->old_errors = count_errors(fs);
}

/*
 * A source's private mount would show what lies below the overlay on such a directory. The mount
 * table knows where those are now, which a rename further up changes.
 */
static char *find_overlaid_within(const char *source, const struct record *other)
{
    if (!*other->overlay_directories)
        return NULL;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *top = mount_table_at(table, other->mountpoint);
    for (unsigned i = 0; top && i < table->len; i++) {
        const struct mount_entry *mount = table->pdata[i];
        if (!mount_is_overlay(mount) || !mount->root[1] || !path_is_within(mount->path, source))
            continue;
        const struct mount_entry *parent = mount_table_parent(table, mount);
        if (parent && parent->device == top->device && path_is_within(source, parent->path))
            return g_strdup(mount->path);
    }
    return NULL;
}

/* Two overlays of the same files would each hold writes that the other cannot see. */
static int refuse_overlap(const char *source, const char *mountpoint, struct error *error)
{
    g_autoptr(GPtrArray) records = NULL;
    int result = registry_list(&records, error);
    for (unsigned i = 0; result == 0 && i < records->len; i++) {
        const struct record *other = records->pdata[i];
        AUTO_SLOT struct slot slot = SLOT_NONE;
        if (strcmp(other->mountpoint, mountpoint) != 0 && other->source[0] == '/' &&
            (path_is_within(source, other->source) || path_is_within(other->source, source)) &&
            slot_open(other->mountpoint, &slot, error) == 0 && slot_is_locked(&slot))
            result = fail(error, -EBUSY, "%s overlaps %s, which is already mounted at %s", source,
                          other->source, other->mountpoint);
        g_autofree char *overlaid = find_overlaid_within(source, other);
        if (overlaid)
            result = fail(error, -EBUSY, "%s contains %s, which BASS already overlays", source,
                          overlaid);
    }
    return result;
}

int file_system_open_directory(struct file_system *fs, GPtrArray *warnings, struct error *error)
{
    assert(fs->state == UNMOUNTED && !fs->device);
    const struct options *options = fs->options;
    const char *path = options->source.text, *type;
    int fd = directory_open(path, &type, error);
    if (fd < 0)
        return fd;
    fs->directory_fd = fd;
    directory_add_warnings(fd, path, warnings);

    int result = directory_lock(fd, path, error);
    if (result == 0)
        result = refuse_overlap(path, options->mountpoint, error);
    if (result == 0)
        result = directory_clone(fd, options->fs_options, options->read_only, &fs->lower, error);
    if (result == 0)
        note_mounted(fs, type);
    return result;
}

int file_system_mount_device(struct file_system *fs, int run_fd, GPtrArray *warnings,
                             struct error *error)
{
    assert(fs->state == UNMOUNTED && fs->device);
    const struct region *region = device_region(fs->device);
    const struct loop *loop = device_loop(fs->device);
    /* XFS refuses a second mount of one UUID, even if the first is only a stale mount of ours. */
    bool xfs = strcmp(region->type, "xfs") == 0;
    bool uuid_taken = xfs && xfs_uuid_is_ours(run_fd, region->uuid);
    if (xfs && !uuid_taken)
        xfs_uuid_note(run_fd, region->uuid, loop->id);

    /* An RBD image shares it with its snapshots and clones, and cannot be mounted twice. */
    uuid_taken |= xfs && fs->options->source.kind == SOURCE_RBD;
    g_autofree char *list = g_strconcat(fs->options->fs_options, uuid_taken ? ",nouuid" : "", NULL);
    g_auto(FsOptions) parsed = {0};
    int result =
        fs_options_parse(list, fs->options->read_only ? MOUNT_ATTR_RDONLY : 0, &parsed, error);
    if (result < 0)
        return result;
    if (fs_options_has(&parsed, "data=journal"))
        g_ptr_array_add(
            warnings, g_strdup("with data=journal, file data is written twice and never patched"));
    if (region->has_fast_commit)
        g_ptr_array_add(warnings,
                        g_strdup("ext4's fast_commit can lose synced appends in a power cut, also "
                                 "without BASS: remove it with 'tune2fs -O ^fast_commit'"));
    result = lower_mount(loop->path, region->type, &parsed, &fs->lower, error);
    if (result == 0)
        note_mounted(fs, region->type);
    /* XFS leaves its log dirty when it freezes, so it cannot tell whether it was frozen. */
    if (result == -EROFS && *fs->options->source.image.snapshot)
        return fail(error, result,
                    "the journal of %s cannot be replayed in a snapshot: mount a clone, or if BASS "
                    "had the image mounted when it was taken, add fs-options=norecovery",
                    fs->options->source.text);
    return result;
}

void file_system_offer(const struct file_system *fs, struct parcel *offer)
{
    parcel_put_text(offer, "fs.type", fs->type);
    parcel_put_fd(offer, "fs.directory", fs->directory_fd);
    parcel_put_fd(offer, "fs.mount", fs->lower.mount_fd);
    parcel_put_fd(offer, "fs.root", fs->lower.root_fd);
    parcel_put_number(offer, "fs.attributes", fs->lower.attributes);
    parcel_put_text(offer, "fs.errors-path", fs->errors_path ?: "");
    parcel_put_number(offer, "fs.old-errors", fs->old_errors);
}

void file_system_inherit(struct file_system *fs, struct parcel *offer)
{
    assert(fs->state == UNMOUNTED);
    fs->type = g_intern_string(parcel_text(offer, "fs.type"));
    fs->directory_fd = parcel_take_fd(offer, "fs.directory");
    fs->lower = (struct lower){
        .mount_fd = parcel_take_fd(offer, "fs.mount"),
        .root_fd = parcel_take_fd(offer, "fs.root"),
        .attributes = parcel_number(offer, "fs.attributes"),
    };
    fs->errors_path = g_strdup(parcel_text(offer, "fs.errors-path"));
    fs->old_errors = parcel_number(offer, "fs.old-errors");
    fs->state = fs->lower.root_fd >= 0 ? PRIVATE : *fs->type ? PUBLIC : UNMOUNTED;
}

const char *file_system_type(const struct file_system *fs)
{
    return fs->type;
}

const struct lower *file_system_lower(const struct file_system *fs)
{
    assert(fs->state == PRIVATE);
    return &fs->lower;
}

static void close_private_mount(struct file_system *fs, enum state next)
{
    /* Closed outside the lock: that unmounts, and `status` must not wait for its I/O. */
    pthread_mutex_lock(&fs->lock);
    struct lower lower = fs->lower;
    fs->lower = LOWER_NONE;
    fs->state = next;
    pthread_mutex_unlock(&fs->lock);
    lower_close(&lower);
}

int file_system_move_to_mountpoint(struct file_system *fs, struct error *error)
{
    assert(fs->state == PRIVATE && fs->device);
    const char *path = fs->options->mountpoint;
    if (move_mount(fs->lower.mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno(error, "cannot mount at %s", path);
    close_private_mount(fs, PUBLIC);
    return 0;
}

int file_system_mount_again(const struct file_system *fs, struct lower *lower, struct error *error)
{
    assert(fs->state == PRIVATE && fs->device);
    const struct fs_options same = {.attributes = fs->lower.attributes};
    return lower_mount(device_loop(fs->device)->path, fs->type, &same, lower, error);
}

void file_system_let_go(struct file_system *fs)
{
    assert(fs->state == PRIVATE && fs->device);
    close_private_mount(fs, PUBLIC);
}

static int join(const struct file_system *fs, struct lower *lower, struct error *error)
{
    /* Joining a file system that is mounted nowhere would mount it anew. */
    const struct loop *loop = device_loop(fs->device);
    if (!*fs->type || !loop_is_busy(loop))
        return fail(error, -ENOENT, "BASS has no file system mounted from %s", loop->path);
    return lower_join(loop->path, fs->type, lower, error);
}

int file_system_reach(const struct file_system *fs, struct lower *lower, struct error *error)
{
    if (fs->state != PRIVATE)
        return join(fs, lower, error);
    return lower_adopt(fcntl(fs->lower.mount_fd, F_DUPFD_CLOEXEC, 0), fs->lower.attributes, lower,
                       error);
}

int file_system_flush(struct file_system *fs)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    struct error ignored;
    int result = file_system_reach(fs, &lower, &ignored);
    if (result == -ENOENT)
        return device_flush(fs->device);
    if (result == 0)
        result = syncfs(lower.root_fd) < 0 ? -errno : 0;
    /* Even after an error, so that as much as possible is durable. */
    int flushed = volume_flush(device_volume(fs->device));
    return result < 0 ? result : flushed;
}

int file_system_grow(struct file_system *fs, struct error *error)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    int result = file_system_reach(fs, &lower, error);
    if (result < 0)
        return result;
    return lower_grow(&lower, fs->type, loop_size(device_loop(fs->device)), error);
}

bool file_system_has_new_errors(const struct file_system *fs)
{
    return count_errors(fs) > fs->old_errors;
}

bool file_system_had_errors(const struct file_system *fs)
{
    return fs->old_errors > 0;
}

/* An XFS that has shut down fails even stat(), which takes no lock and does no I/O. */
bool file_system_has_shut_down(struct file_system *fs)
{
    if (strcmp(fs->type, "xfs") != 0)
        return false;
    struct stat root;
    pthread_mutex_lock(&fs->lock);
    bool down = fs->state == PRIVATE && fstat(fs->lower.root_fd, &root) < 0 && errno == EIO;
    pthread_mutex_unlock(&fs->lock);
    return down;
}

/* Open files, or a copy of the mount in another namespace, keep the file system alive. */
static int shut_out_users(struct file_system *fs)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    struct error ignored;
    int result = join(fs, &lower, &ignored);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    if (lower_set_read_only(&lower, true) < 0)
        log_warning("%s is still in use: what was written is kept, and further use will fail",
                    fs->options->mountpoint);
    result = lower_shut_down(&lower, true);
    /* After an fsfreeze, it would keep the device for ever. */
    lower_thaw(lower.root_fd);
    return result;
}

int file_system_stop(struct file_system *fs)
{
    bool ours = fs->device && fs->state != UNMOUNTED;
    /* Unmounting reports no errors, so look for them first. */
    int result = ours && fs->state == PRIVATE && syncfs(fs->lower.root_fd) < 0 ? -errno : 0;
    close_private_mount(fs, UNMOUNTED);
    close_fd(&fs->directory_fd);
    int shut = ours && !device_becomes_idle(fs->device, UNMOUNT_WAIT_MS) ? shut_out_users(fs) : 0;
    return result < 0 ? result : shut;
}
