/* Would this mount, and with which fast paths? Nothing is locked, written or mounted. */
#include <errno.h>
#include <string.h>

#include "agent/control/client.h"
#include "agent/control/report.h"
#include "agent/instance.h"
#include "agent/mount/table.h"
#include "common/util.h"
#include "fuse/connection.h"

static int check_mountpoint(struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    g_autoptr(json_object) status = NULL;
    if (!*path)
        return 0;
    if (control_status(path, &status, error) < 0)
        return instance_check_mountpoint(instance, error);
    g_ptr_array_add(instance->warnings, g_strdup_printf("%s is mounted now, from %s (%s)", path,
                                                        json_get_text(status, "source"),
                                                        json_get_text(status, "state")));
    return 0;
}

/* A directory that is mounted over itself is out of reach, but its bassd knows the answer. */
static json_object *status_if_covered(const struct options *options)
{
    g_autoptr(json_object) status = NULL;
    struct error ignored;
    if (options->source.kind != SOURCE_DIRECTORY ||
        control_status(options->source.text, &status, &ignored) < 0 ||
        strcmp(json_get_text(status, "source"), options->source.text) != 0)
        return NULL;
    return g_steal_pointer(&status);
}

static int inspect(struct instance *instance, struct error *error)
{
    const struct options *options = &instance->options;
    AUTO_CLOSE int fuse_fd = connection_open(error);
    if (fuse_fd < 0)
        return fuse_fd;
    g_auto(FsOptions) fs = {0};
    int result = instance_open_source(instance, true, error);
    if (result == 0)
        result = fs_options_parse(options->fs_options, 0, &fs, error);
    if (result == 0)
        result = lower_check(instance->region.type, &fs, error);
    if (result == 0 && options->overlay)
        overlay_check(options, instance->stats);
    return result;
}

static json_object *report_findings(const struct instance *instance, json_object *covered)
{
    const struct region *region = &instance->region;
    const char *mountpoint = instance->options.mountpoint;
    json_object *report = json_object_new_object();
    json_object_object_add(report, "source", json_text(instance->options.source.text));
    json_object_object_add(report, "mountpoint", *mountpoint ? json_text(mountpoint) : NULL);
    json_object_object_add(report, "fs_type",
                           json_text(covered ? json_get_text(covered, "fs_type") : region->type));
    if (instance->volume) {
        struct lun_file lun = instance_lun(instance);
        json_object_object_add(report, "uuid", json_text(region->uuid));
        json_object_object_add(report, "partition",
                               region->partition ? json_object_new_uint64(region->partition)
                                                 : NULL);
        json_object_object_add(report, "size_bytes",
                               json_object_new_uint64(region->size ?: lun.size));
        json_object_object_add(report, "sector_size", json_object_new_uint64(lun.sector_size));
    }
    json_object_object_add(report, "features",
                           covered ? json_object_get(json_object_object_get(covered, "features"))
                                   : report_features(instance->stats));
    json_object_object_add(report, "warnings", report_strings(instance->warnings));
    return report;
}

int instance_check(struct instance *instance, json_object **result, struct error *error)
{
    g_autoptr(json_object) covered = status_if_covered(&instance->options);
    int code = check_mountpoint(instance, error);
    if (code == 0 && !covered)
        code = inspect(instance, error);
    if (code == 0)
        *result = report_findings(instance, covered);
    return code;
}
