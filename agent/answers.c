/* The requests that are answered from memory, on the control thread. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "agent/control/report.h"
#include "agent/instance.h"
#include "agent/mount/table.h"
#include "common/util.h"

static uint64_t count_fs_errors(const struct instance *instance)
{
    g_autofree char *text = NULL;
    if (!instance->fs_errors_path ||
        !g_file_get_contents(instance->fs_errors_path, &text, NULL, NULL))
        return 0;
    return g_ascii_strtoull(text, NULL, 10);
}

void instance_watch_fs_errors(struct instance *instance)
{
    struct stat root;
    if (fstat(instance->lower.root_fd, &root) < 0)
        return;
    g_autofree char *link =
        g_strdup_printf("/sys/dev/block/%u:%u", major(root.st_dev), minor(root.st_dev));
    g_autofree char *device = g_file_read_link(link, NULL);
    g_autofree char *name = g_path_get_basename(device ?: link);
    instance->fs_errors_path = g_strdup_printf("/sys/fs/ext4/%s/errors_count", name);
    instance->old_fs_errors = count_fs_errors(instance);
}

/* An XFS that has shut down fails even stat(), which takes no lock and does no I/O. */
static bool xfs_has_shut_down(struct instance *instance)
{
    struct stat root;
    if (strcmp(instance->record.fs_type, "xfs") != 0)
        return false;
    if (!instance->options.overlay) {
        g_autoptr(GPtrArray) table = mount_table_read();
        const struct mount_entry *mount = mount_table_at(table, instance->options.mountpoint);
        return mount && mount->device == instance->visible_device && stat(mount->path, &root) < 0 &&
               errno == EIO;
    }
    pthread_mutex_lock(&instance->overlay_lock);
    bool down = instance->overlay && fstat(instance->lower.root_fd, &root) < 0 && errno == EIO;
    pthread_mutex_unlock(&instance->overlay_lock);
    return down;
}

static char *find_trouble(struct instance *instance, const struct mount_entry *visible)
{
    char *failure = report_failure(instance->stats);
    if (failure)
        return failure;
    if (count_fs_errors(instance) > instance->old_fs_errors)
        return g_strdup("ext4 has met errors: see dmesg, then unmount it and run e2fsck");
    if (xfs_has_shut_down(instance))
        return g_strdup("XFS has shut down: see dmesg, then unmount with --force and mount again");
    if (mount_has_super_option(visible, "nobarrier"))
        return g_strdup(
            "after a remount with nobarrier, fsync is not durable: remount with barrier");
    if (instance->remount_is_partial)
        return g_strdup("the file system below has not followed a remount: see the log");
    return NULL;
}

static json_object *report_warnings(const struct instance *instance)
{
    json_object *warnings = report_strings(instance->warnings);
    if (instance->old_fs_errors)
        json_object_array_add(warnings,
                              json_text("ext4 recorded errors before this mount: run e2fsck"));
    uint64_t lost = instance->stats->drain_errors;
    if (lost) {
        g_autofree char *text = g_strdup_printf("%" PRIu64 " writes have been lost", lost);
        json_object_array_add(warnings, json_text(text));
    }
    return warnings;
}

json_object *instance_status(struct instance *instance)
{
    enum phase phase = instance->phase;
    g_autoptr(GPtrArray) table = mount_table_read();
    const struct mount_entry *visible = mount_table_of(table, instance->visible_device);
    g_autofree char *trouble = find_trouble(instance, visible);
    const struct record *record = &instance->record;
    json_object *status;
    if (phase == PHASE_STOPPING)
        status = report_status(record, "stopping", trouble ?: "writing everything out");
    else if (trouble)
        status = report_status(record, "degraded", trouble);
    else if (phase == PHASE_FROZEN)
        status = report_status(record, "frozen", "writers wait until 'bassctl thaw'");
    else
        status = report_status(record, "ok", "");

    uint64_t uptime = (now_us() - instance->started_us) / US_PER_SECOND;
    json_object_object_add(status, "features", report_features(instance->stats));
    json_object_object_add(status, "warnings", report_warnings(instance));
    bool read_only = instance->options.read_only || mount_has_super_option(visible, "ro");
    json_object_object_add(status, "read_only", json_object_new_boolean(read_only));
    json_object_object_add(status, "options", json_text(instance->option_list ?: ""));
    json_object_object_add(status, "uptime_seconds", json_object_new_uint64(uptime));
    json_object_object_add(status, "version", json_text(BASS_VERSION));
    return status;
}

static void add_file(const struct overlay_file *file, void *files)
{
    json_object *object = json_object_new_object();
    json_object_object_add(object, "path", json_text(file->path));
    json_object_object_add(object, "mode",
                           json_text(file->absorbing ? "absorbing" : "passthrough"));
    json_object_object_add(object, "forwarded", json_object_new_boolean(file->forwarded));
    json_object_object_add(object, "reason", json_text(file->reason));
    json_object_object_add(object, "held_bytes", json_object_new_uint64(file->held_bytes));
    json_object_array_add(files, object);
}

static json_object *report_files(struct instance *instance)
{
    json_object *files = json_object_new_array();
    pthread_mutex_lock(&instance->overlay_lock);
    if (instance->overlay)
        overlay_list_files(instance->overlay, add_file, files);
    pthread_mutex_unlock(&instance->overlay_lock);
    return files;
}

json_object *instance_answer(enum request request, void *context)
{
    struct instance *instance = context;
    if (request == REQUEST_STATUS)
        return instance_status(instance);
    if (request != REQUEST_STATS && request != REQUEST_STATS_WITH_FILES)
        return NULL;
    json_object *stats = report_stats(&instance->record, instance->stats);
    if (request == REQUEST_STATS_WITH_FILES)
        json_object_object_add(stats, "files", report_files(instance));
    return stats;
}
