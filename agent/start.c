/* From options to a usable mount. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/control/stale_mount.h"
#include "agent/instance.h"
#include "agent/mount/directory.h"
#include "agent/mount/table.h"
#include "agent/mount/xfs_uuid.h"
#include "common/log.h"
#include "common/util.h"

void instance_init(struct instance *instance)
{
    *instance = (struct instance){
        .stats = stats_new(),
        .warnings = g_ptr_array_new_with_free_func(g_free),
        .started_us = now_us(),
        .slot = SLOT_NONE,
        .loop = LOOP_NONE,
        .directory_fd = -1,
        .lower = LOWER_NONE,
        .placeholder = LOOP_NONE,
        .journal_lock = PTHREAD_MUTEX_INITIALIZER,
        .overlay_lock = PTHREAD_MUTEX_INITIALIZER,
    };
}

void instance_free(struct instance *instance)
{
    stats_free(instance->stats);
    g_free(instance->fs_errors_path);
    g_ptr_array_unref(instance->warnings);
}

static int publish(struct instance *instance, struct error *error)
{
    struct record *record = &instance->record;
    g_strlcpy(record->mountpoint, instance->options.mountpoint, sizeof record->mountpoint);
    g_strlcpy(record->source, instance->options.source.text, sizeof record->source);
    if (!instance->attach_only)
        g_strlcpy(record->fs_type, instance->region.type, sizeof record->fs_type);
    record->main = process_identify(getpid());
    if (instance->volume)
        record->volume = process_identify(volume_pid(instance->volume));
    record->loop = instance->loop.id;
    record->usual_request_kib = instance->loop.usual_request_kib;
    return slot_write(&instance->slot, record, error);
}

static int claim_slot(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    int result = slot_open(path, &instance->slot, error);
    if (result == 0)
        result = stale_mount_clear(path, &instance->slot, error);
    if (result > 0)
        log_info("cleared what a dead bassd left at %s", path);
    if (result < 0)
        slot_close(&instance->slot); /* the record is not ours to remove */
    return MIN(result, 0);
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
    }
    return result;
}

static int prepare_directory(struct instance *instance, struct error *error)
{
    struct options *options = &instance->options;
    int result = directory_lock(instance->directory_fd, options->source.text, error);
    if (result == 0)
        result = refuse_overlap(options->source.text, options->mountpoint, error);
    if (result == 0)
        result = directory_clone(instance->directory_fd, options->fs_options, options->read_only,
                                 &instance->lower, error);
    options->read_only |= !!(instance->lower.attributes & MOUNT_ATTR_RDONLY);
    return result < 0 ? result : publish(instance, error);
}

static int attach_loop(struct instance *instance, struct error *error)
{
    struct loop_backing backing = {
        .fd = volume_lun_fd(instance->volume),
        .offset = instance->region.offset,
        .size = instance->region.size,
        .sector_size = volume_sector_size(instance->volume),
        .read_only = instance->options.read_only,
        .direct = true,
    };
    int result = loop_attach(&backing, &instance->loop, error);
    if (result == 0)
        loop_limit_requests(&instance->loop);
    return result;
}

static int mount_lower(struct instance *instance, struct error *error)
{
    const struct region *region = &instance->region;
    int run_fd = instance->slot.directory_fd;
    bool xfs = strcmp(region->type, "xfs") == 0;
    bool uuid_taken = xfs && xfs_uuid_is_ours(run_fd, region->uuid);
    if (xfs && !uuid_taken)
        xfs_uuid_note(run_fd, region->uuid, instance->loop.id);

    g_autofree char *list =
        g_strconcat(instance->options.fs_options, uuid_taken ? ",nouuid" : "", NULL);
    g_auto(FsOptions) fs = {0};
    int result =
        fs_options_parse(list, instance->options.read_only ? MOUNT_ATTR_RDONLY : 0, &fs, error);
    if (result < 0)
        return result;
    if (fs_options_has(&fs, "data=journal"))
        g_ptr_array_add(
            instance->warnings,
            g_strdup("with data=journal, file data is written twice and never patched"));
    return lower_mount(instance->loop.path, region->type, &fs, &instance->lower, error);
}

/* The mailbox is proved by a fresh write. This one changes only the root's ctime. */
static void settle_mailbox(struct instance *instance)
{
    char reason[FEATURE_REASON_SIZE];
    int root_fd = instance->lower.root_fd;
    struct stat root;
    if (instance->options.read_only || volume_flush(instance->volume) < 0 ||
        feature_get(&instance->stats->features.mailbox, reason) != FEATURE_PENDING ||
        fstat(root_fd, &root) < 0)
        return;
    if (futimens(root_fd, (struct timespec[]){root.st_atim, root.st_mtim}) == 0 &&
        syncfs(root_fd) == 0)
        volume_flush(instance->volume);
}

static int prepare_lun(struct instance *instance, struct error *error)
{
    int result = attach_loop(instance, error);
    if (result == 0)
        result = publish(instance, error);
    if (result < 0)
        return result;
    result = volume_bind(instance->volume, instance->loop.device, instance->region.offset,
                         region_uuid_offset(&instance->region));
    if (result < 0)
        return fail(error, result, "the volume failed while starting: %s", strerror(-result));
    result = mount_lower(instance, error);
    if (result == 0)
        settle_mailbox(instance);
    return result;
}

static int show_overlay(struct instance *instance, struct error *error)
{
    /* Without a block device the overlay mounts as plain FUSE, and `syncfs` says so. */
    bool have_device = loop_attach_placeholder(&instance->placeholder, error) == 0;
    struct overlay_config config = {
        .options = &instance->options,
        .stats = instance->stats,
        .lower_fd = instance->lower.root_fd,
        .volume = instance->volume,
        .block_device = have_device ? instance->placeholder.path : NULL,
        .mount_attributes = instance->lower.attributes,
        .prepare_change = instance_prepare_change,
        .context = instance,
    };
    int result = overlay_start(&config, &instance->overlay, error);
    if (result < 0)
        return result;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *mount = mount_table_at(table, instance->options.mountpoint);
    if (!mount_is_overlay(mount))
        return fail(error, -ENOENT, "the new mount is missing from " MOUNT_TABLE_PATH);
    instance->visible_device = mount->device;
    instance_defer_unmount(instance, true);
    return 0;
}

static int show_lower(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    if (move_mount(instance->lower.mount_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        return fail_errno(error, "cannot mount at %s", path);
    instance->visible_device = instance->loop.device;
    lower_close(&instance->lower);
    return 0;
}

static int start_mount(struct instance *instance, struct error *error)
{
    int result = claim_slot(instance, error);
    if (result == 0)
        result = instance_check_mountpoint(instance, error);
    if (result == 0)
        result = publish(instance, error);
    if (result == 0)
        result = instance_open_source(instance, false, error);
    if (result == 0)
        result = (instance->volume ? prepare_lun : prepare_directory)(instance, error);
    if (result < 0)
        return result;
    instance_watch_fs_errors(instance);
    return (instance->options.overlay ? show_overlay : show_lower)(instance, error);
}

static int start_attachment(struct instance *instance, struct error *error)
{
    struct options *options = &instance->options;
    if (options->source.kind != SOURCE_ISCSI)
        return fail(error, -EINVAL, "only an iscsi:// source can be attached");
    options->overlay = false;
    int result = instance_open_source(instance, false, error);
    if (result == 0)
        result = attach_loop(instance, error);
    if (result < 0)
        return result;
    g_strlcpy(options->mountpoint, instance->loop.path, sizeof options->mountpoint);
    result = claim_slot(instance, error);
    return result < 0 ? result : publish(instance, error);
}

int instance_start(struct instance *instance, struct error *error)
{
    int result = (instance->attach_only ? start_attachment : start_mount)(instance, error);
    if (result == 0 && instance->volume)
        result = watchdog_start(instance, error);
    if (result == 0)
        result = server_start(&instance->slot, instance_answer, instance, &instance->server, error);
    return result;
}
