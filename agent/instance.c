#include "agent/instance.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "agent/check.h"
#include "agent/config/directories.h"
#include "agent/control/stack.h"
#include "agent/control/stale_mount.h"
#include "agent/handover/counters.h"
#include "agent/mount/device_name.h"
#include "agent/mount/xfs_uuid.h"
#include "agent/serve.h"
#include "agent/watchdog.h"
#include "common/log.h"
#include "common/util.h"
#include "fuse/overlay/handover.h"

/* After a failed start, any of the pointers may be NULL. */
struct instance {
    struct instance_config config;
    struct slot slot;
    struct record record;
    struct parts parts;
    struct watchdog *watchdog;
    struct server *server; /* started last, so it stands for a mount that has been usable */
    bool is_forced;        /* bassctl waits for the end, and only while data moves */
};

/* Tells bassctl, and whoever would have to clear the stale mount, what exists so far. */
static int publish(struct instance *instance, struct error *error)
{
    const struct parts *parts = &instance->parts;
    struct record *record = &instance->record;
    g_strlcpy(record->mountpoint, parts->options->mountpoint, sizeof record->mountpoint);
    g_strlcpy(record->source, parts->options->source.text, sizeof record->source);
    if (options_have_scope(parts->options)) {
        g_auto(GStrv) directories = overlay_option_directories(parts->options);
        g_autofree char *list = g_strjoinv(":", directories);
        g_strlcpy(record->overlay_directories, list, sizeof record->overlay_directories);
    }
    record->main = process_identify(getpid());
    if (parts->device) {
        record->volume = process_identify(volume_pid(device_volume(parts->device)));
        record->loop = device_loop(parts->device)->id;
        record->usual_request_kib = device_loop(parts->device)->usual_request_kib;
    }
    struct stat root;
    if (parts->fs && !parts->device && fstat(file_system_lower(parts->fs)->root_fd, &root) == 0)
        record->source_device = root.st_dev;
    if (parts->fs && !parts->attached)
        g_strlcpy(record->fs_type,
                  parts->device ? device_region(parts->device)->type : file_system_type(parts->fs),
                  sizeof record->fs_type);
    return slot_write(&instance->slot, record, error);
}

static int lock_slot(struct instance *instance, struct error *error)
{
    const char *path = instance->config.options->mountpoint;
    int result = slot_open(path, &instance->slot, error);
    if (result == 0)
        result = stale_mount_clear(path, &instance->slot, error);
    if (result > 0)
        log_info("cleared the stale mount at %s", path);
    if (result < 0)
        slot_close(&instance->slot); /* the record is not ours to remove */
    return MIN(result, 0);
}

/* Everything above the device. None of it does anything yet. */
static void make_parts(struct instance *instance)
{
    const struct instance_config *config = &instance->config;
    struct parts *parts = &instance->parts;
    parts->fs = file_system_new(config->options, parts->device);
    parts->visible = visible_new(config->options, config->stats, parts->device, parts->fs);
    parts->remount = remount_new(config->options, parts->fs, parts->visible);
    parts->freeze = freeze_new(&(struct freeze_config){
        .slot = &instance->slot,
        .record = &instance->record,
        .stats = config->stats,
        .volume = device_volume(parts->device),
        .fs = parts->fs,
        .visible = parts->visible,
    });
    parts->status = status_new(&(struct status_config){
        .options = config->options,
        .option_list = config->option_list,
        .started_us = config->started_us,
        .record = &instance->record,
        .warnings = config->warnings,
        .stats = config->stats,
        .fs = parts->fs,
        .visible = parts->visible,
        .freeze = parts->freeze,
        .remount = parts->remount,
    });
}

static int open_directory(struct instance *instance, struct error *error)
{
    make_parts(instance);
    struct file_system *fs = instance->parts.fs;
    int result = file_system_open_directory(fs, instance->config.warnings, error);
    if (result < 0)
        return result;
    if (file_system_lower(fs)->attributes & MOUNT_ATTR_RDONLY)
        instance->config.options->read_only = true;
    return publish(instance, error);
}

static int open_device(struct instance *instance, enum device_use use, struct error *error)
{
    const struct instance_config *config = &instance->config;
    int result = device_open(config->options, config->stats, use, &instance->parts.device, error);
    if (result < 0)
        return result;
    make_parts(instance);
    if (use == DEVICE_ATTACH)
        device_note_identity(instance->parts.device);
    return device_attach(instance->parts.device, error);
}

/* The mailbox is proved by a fresh write. This one changes only the root's ctime. */
static void settle_mailbox(const struct instance *instance)
{
    struct volume_client *volume = device_volume(instance->parts.device);
    int root_fd = file_system_lower(instance->parts.fs)->root_fd;
    char reason[FEATURE_REASON_SIZE];
    struct stat root;
    if (instance->config.options->read_only || volume_flush(volume) < 0 ||
        feature_get(&instance->config.stats->features.mailbox, reason) != FEATURE_PENDING ||
        fstat(root_fd, &root) < 0)
        return;
    if (futimens(root_fd, (struct timespec[]){root.st_atim, root.st_mtim}) == 0 &&
        syncfs(root_fd) == 0)
        volume_flush(volume);
}

static int mount_lun(struct instance *instance, struct error *error)
{
    int result = open_device(instance, DEVICE_MOUNT, error) ?: publish(instance, error);
    if (result < 0)
        return result;
    const struct device *device = instance->parts.device;
    const struct region *region = device_region(device);
    result = volume_bind(device_volume(device), device_loop(device)->device, region->offset,
                         region_uuid_offset(region), region->has_fast_commit);
    if (result < 0)
        return fail(error, result, "the volume failed while starting: %s", strerror(-result));
    result = file_system_mount_device(instance->parts.fs, instance->slot.directory_fd,
                                      instance->config.warnings, error);
    if (result == 0)
        settle_mailbox(instance);
    return result;
}

static int start_mount(struct instance *instance, struct error *error)
{
    const struct options *options = instance->config.options;
    bool directory = options->source.kind == SOURCE_DIRECTORY;
    int result = lock_slot(instance, error);
    if (result == 0)
        result = check_mountpoint(options->mountpoint, error);
    if (result == 0)
        result = publish(instance, error);
    if (result == 0)
        result = (directory ? open_directory : mount_lun)(instance, error);
    if (result < 0)
        return result;
    const struct parts *parts = &instance->parts;
    return visible_show(parts->visible, remount_prepare_change, parts->remount,
                        instance->config.warnings, error);
}

/* The stable name stands in for a mount point. */
static int start_named_attachment(struct instance *instance, struct error *error)
{
    int result = lock_slot(instance, error) ?: publish(instance, error);
    if (result == 0)
        result = open_device(instance, DEVICE_ATTACH, error) ?: publish(instance, error);
    if (result < 0)
        return result;
    return device_name_publish(instance->record.mountpoint, device_loop(instance->parts.device),
                               instance->slot.directory_fd, error);
}

/* Without one the loop device's name does, so its slot can be locked only afterwards. */
static int start_attachment(struct instance *instance, struct error *error)
{
    struct options *options = instance->config.options;
    if (*options->device_name)
        return start_named_attachment(instance, error);
    if (options->source.kind == SOURCE_DIRECTORY)
        return fail(error, -EINVAL, "only an iscsi:// or rbd:// source can be attached");
    int result = open_device(instance, DEVICE_ATTACH, error);
    if (result < 0)
        return result;
    g_strlcpy(options->mountpoint, device_loop(instance->parts.device)->path,
              sizeof options->mountpoint);
    return lock_slot(instance, error) ?: publish(instance, error);
}

static struct instance *new_instance(const struct instance_config *config)
{
    struct instance *made = g_new(struct instance, 1);
    *made = (struct instance){
        .config = *config,
        .slot = SLOT_NONE,
        .parts = {.options = config->options, .attached = config->attach},
    };
    return made;
}

static int start_watchdog(struct instance *instance, struct error *error)
{
    const struct record *record = &instance->record;
    if (!instance->parts.device)
        return 0;
    return watchdog_start(instance->parts.device, record->mountpoint, record->fs_type,
                          instance->config.stats, &instance->watchdog, error);
}

int instance_start(const struct instance_config *config, struct instance **instance,
                   struct error *error)
{
    struct instance *made = new_instance(config);
    int result = (config->attach ? start_attachment : start_mount)(made, error);
    if (result == 0)
        result = start_watchdog(made, error);
    if (result == 0)
        result = server_start(&made->slot, status_answer, made->parts.status, &made->server, error);
    if (result < 0) {
        struct error ignored;
        instance_stop(made, &ignored);
        return result;
    }
    *instance = made;
    return 0;
}

static int inherit_parts(struct instance *instance, struct parcel *offer, struct error *error)
{
    struct options *options = instance->config.options;
    struct parts *parts = &instance->parts;
    instance->slot = slot_inherit(offer);
    int result =
        options->source.kind == SOURCE_DIRECTORY
            ? 0
            : device_inherit(options, instance->config.stats, offer, &parts->device, error);
    if (result < 0)
        return result;
    make_parts(instance);
    freeze_inherit(parts->freeze, offer);
    file_system_inherit(parts->fs, offer);
    if (!parts->device && file_system_lower(parts->fs)->attributes & MOUNT_ATTR_RDONLY)
        options->read_only = true;
    if (!*options->mountpoint)
        g_strlcpy(options->mountpoint, device_loop(parts->device)->path,
                  sizeof options->mountpoint);
    result = visible_inherit(parts->visible, remount_prepare_change, parts->remount, offer, error);
    return result ?: parcel_check(offer, error);
}

static int inherit_state(const struct parts *parts, int socket_fd, struct error *error)
{
    g_autoptr(Parcel) state = NULL;
    int result = parcel_receive(socket_fd, "state", UINT64_MAX, &state, error);
    if (result < 0)
        return result;
    remount_restore(parts->remount, state);
    if (visible_overlay(parts->visible))
        overlay_restore(visible_overlay(parts->visible), state);
    result = parcel_check(state, error);
    if (result == 0 && parts->device)
        result = volume_await_ready(device_volume(parts->device), error);
    return result;
}

static int take_over(struct instance *instance, struct parcel *offer, int socket_fd,
                     struct error *error)
{
    const struct parts *parts = &instance->parts;
    g_autoptr(Parcel) commit = NULL;
    int result = parcel_receive(socket_fd, "commit", UINT64_MAX, &commit, error);
    if (result < 0)
        return result;
    counters_restore(instance->config.stats, commit);
    /* There is no way back now, and a full /run must not cost the mount. */
    if (publish(instance, error) < 0)
        log_error("%s", error->text);
    if ((result = start_watchdog(instance, error)) < 0)
        return result;
    if (visible_overlay(parts->visible))
        overlay_take_over(visible_overlay(parts->visible));
    return server_inherit(offer, commit, status_answer, parts->status, &instance->server, error);
}

int instance_inherit(const struct instance_config *config, struct parcel *offer, int socket_fd,
                     struct instance **inherited, struct error *error)
{
    struct instance *instance = *inherited = new_instance(config);
    int result = inherit_parts(instance, offer, error);
    if (result < 0)
        return result;
    parcel_say(socket_fd, "prepared");
    if ((result = inherit_state(&instance->parts, socket_fd, error)) < 0)
        return result;
    parcel_say(socket_fd, "ready");
    if ((result = take_over(instance, offer, socket_fd, error)) < 0)
        return result;
    parcel_say(socket_fd, "serving");
    return 0;
}

json_object *instance_status(const struct instance *instance)
{
    return status_report(instance->parts.status);
}

static void keep_first(int *first, struct error *error, int result, const struct error *cause)
{
    if (*first == 0 && result < 0) {
        *first = result;
        *error = *cause;
    }
}

/* From the top down. An error stops nothing: each layer still stores what it can. */
static int stop_mount(struct instance *instance, struct error *error)
{
    const struct parts *parts = &instance->parts;
    struct error cause;
    int result = freeze_cancel(parts->freeze, error);
    status_set_stopping(parts->status, true);
    if (record_has_device_name(&instance->record)) {
        enum stack_manner manner = instance->is_forced ? STACK_AT_ONCE : STACK_ORDERLY;
        keep_first(&result, error, stack_take_down(&instance->record, manner, &cause), &cause);
        device_name_withdraw(instance->record.mountpoint, instance->record.loop,
                             instance->slot.directory_fd);
    }
    if (instance->server)
        keep_first(&result, error, visible_flush(parts->visible, &cause), &cause);

    int overlay_result = visible_stop(parts->visible);
    int lower_result = file_system_stop(parts->fs);
    int lost = overlay_result ?: lower_result;
    error_set(&cause, "writes to %s were lost: %s", parts->options->mountpoint, strerror(-lost));
    keep_first(&result, error, lost, &cause);
    return result;
}

int instance_stop(struct instance *instance, struct error *error)
{
    const struct parts *parts = &instance->parts;
    int result = parts->fs ? stop_mount(instance, error) : 0;
    watchdog_stop(instance->watchdog);
    struct region region = {0};
    if (parts->device) {
        struct error cause;
        region = *device_region(parts->device);
        keep_first(&result, error, device_close(parts->device, &cause), &cause);
    }
    if (record_has_device_name(&instance->record))
        stack_note_device_freed(&instance->record);
    if (instance->slot.lock_fd >= 0) {
        xfs_uuid_forget(instance->slot.directory_fd, region.uuid);
        slot_clear(&instance->slot);
    }
    /* The control thread reads the parts to the last, so that a slow end can be watched. */
    server_stop(instance->server);
    slot_close(&instance->slot);
    status_free(parts->status);
    freeze_free(parts->freeze);
    remount_free(parts->remount);
    visible_free(parts->visible);
    file_system_free(parts->fs);
    g_free(instance);
    return result;
}

int instance_serve(struct instance *instance, int signal_fd)
{
    const struct options *options = instance->config.options;
    log_info("serving %s at %s", options->source.text, options->mountpoint);
    sd_notify(0, "READY=1\nSTATUS=Mounted");

    struct ending ending = serve_until_end(&(struct service){
        .instance = &instance->config,
        .parts = &instance->parts,
        .slot = &instance->slot,
        .server = instance->server,
        .watchdog = instance->watchdog,
        .signal_fd = signal_fd,
    });
    sd_notify(0, "STOPPING=1\nSTATUS=Writing everything out");
    if (ending.cause == END_ABORTED)
        log_error("the FUSE connection of %s was aborted", options->mountpoint);

    /* umount(2) returns when this closes, and whoever called it may then take a snapshot. */
    struct overlay *overlay = visible_overlay(instance->parts.visible);
    AUTO_CLOSE int connection_fd =
        ending.cause == END_UNMOUNTED ? overlay_hold_connection(overlay) : -1;
    struct error error;
    instance->is_forced = ending.caller_fd >= 0;
    bool durable = instance_stop(instance, &error) == 0;
    if (durable)
        log_info("%s is released, and everything is durable", options->mountpoint);
    else
        log_error("%s", error.text);

    AUTO_CLOSE int caller_fd = ending.caller_fd;
    if (caller_fd >= 0 && durable)
        reply_send(caller_fd, NULL);
    else if (caller_fd >= 0)
        reply_send_error(caller_fd, &error);
    return durable && ending.cause != END_ABORTED ? EXIT_SUCCESS : EXIT_FAILURE;
}
