#include "agent/check.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/control/client.h"
#include "agent/control/report.h"
#include "agent/device.h"
#include "agent/mount/directory.h"
#include "agent/mount/table.h"
#include "common/util.h"
#include "fuse/connection.h"
#include "fuse/overlay/overlay.h"

struct findings {
    struct region region;  /* of a directory, only the type */
    struct device *device; /* NULL for a directory */
};

int check_mountpoint(const char *path, struct error *error)
{
    g_autofree char *real = realpath(path, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return fail_errno(error, "cannot use the mount point %s", path);
    if (!S_ISDIR(status.st_mode))
        return fail(error, -ENOTDIR, "the mount point %s is not a directory", path);
    /* path_resolve() follows every link but those inside an overlay. */
    if (strcmp(real, path) != 0)
        return fail(error, -ELOOP, "%s leads through a link in a BASS mount: give %s instead", path,
                    real);

    g_autofree char *run = path_resolve(run_directory());
    if (path_is_within(run, path))
        return fail(error, -EINVAL, "a mount at %s would hide the control sockets in %s", path,
                    run);
    return 0;
}

/* A volume may be checked while it is mounted, so that is only a warning. */
static int inspect_mountpoint(const struct options *options, GPtrArray *warnings,
                              struct error *error)
{
    const char *path = options->mountpoint;
    bool is_device = *options->device_name;
    g_autoptr(json_object) status = NULL;
    if (control_status(path, &status, error) < 0)
        return is_device ? 0 : check_mountpoint(path, error);
    g_ptr_array_add(warnings, g_strdup_printf("%s is %s now, from %s (%s)", path,
                                              is_device ? "attached" : "mounted",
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

static int inspect_directory(const char *path, GPtrArray *warnings, struct findings *findings,
                             struct error *error)
{
    const char *type;
    AUTO_CLOSE int fd = directory_open(path, &type, error);
    if (fd < 0)
        return fd;
    g_strlcpy(findings->region.type, type, sizeof findings->region.type);
    directory_add_warnings(fd, path, warnings);
    return 0;
}

static int inspect_lun(const struct options *options, struct stats *stats,
                       struct findings *findings, struct error *error)
{
    int result = device_open(options, stats, DEVICE_INSPECT, &findings->device, error);
    if (result == 0)
        findings->region = *device_region(findings->device);
    return result;
}

static int inspect(const struct options *options, struct stats *stats, GPtrArray *warnings,
                   struct findings *findings, struct error *error)
{
    AUTO_CLOSE int fuse_fd = connection_open(error);
    if (fuse_fd < 0)
        return fuse_fd;
    g_auto(FsOptions) fs = {0};
    int result = options->source.kind == SOURCE_DIRECTORY
                     ? inspect_directory(options->source.text, warnings, findings, error)
                     : inspect_lun(options, stats, findings, error);
    if (result == 0)
        result = fs_options_parse(options->fs_options, 0, &fs, error);
    if (result == 0 && !*options->device_name)
        result = lower_check(findings->region.type, &fs, error);
    if (result == 0 && options->overlay)
        overlay_check(options, stats);
    if (result == 0 && options_have_scope(options))
        g_ptr_array_add(warnings, g_strdup("only a mount can tell whether the directories of "
                                           "overlay= exist, as they must unless the file system "
                                           "is empty"));
    return result;
}

static json_object *report_findings(const struct options *options, const struct findings *findings)
{
    const struct region *region = &findings->region;
    const char *mountpoint = options->mountpoint;
    json_object *report = json_object_new_object();
    json_object_object_add(report, "source", json_text(options->source.text));
    json_object_object_add(report, "mountpoint", *mountpoint ? json_text(mountpoint) : NULL);
    json_object_object_add(report, "attaches", json_object_new_boolean(*options->device_name));
    json_object_object_add(report, "fs_type", json_text(region->type));
    if (!findings->device)
        return report;
    struct lun_file lun = device_lun(findings->device);
    json_object_object_add(report, "uuid", json_text(region->uuid));
    json_object_object_add(report, "partition",
                           region->partition ? json_object_new_uint64(region->partition) : NULL);
    json_object_object_add(report, "size_bytes", json_object_new_uint64(region->size ?: lun.size));
    json_object_object_add(report, "sector_size", json_object_new_uint64(lun.sector_size));
    return report;
}

int check_volume(const struct options *options, struct stats *stats, GPtrArray *warnings,
                 json_object **result, struct error *error)
{
    g_autoptr(json_object) covered = status_if_covered(options);
    struct findings findings = {0};
    int code = *options->mountpoint ? inspect_mountpoint(options, warnings, error) : 0;
    if (code == 0 && !covered)
        code = inspect(options, stats, warnings, &findings, error);
    if (covered)
        g_strlcpy(findings.region.type, json_get_text(covered, "fs_type"),
                  sizeof findings.region.type);

    if (code == 0) {
        json_object *features = json_object_object_get(covered, "features");
        *result = report_findings(options, &findings);
        json_object_object_add(*result, "features",
                               covered ? json_object_get(features) : report_features(stats));
        json_object_object_add(*result, "warnings", report_strings(warnings));
    }
    struct error ignored; /* nothing was written */
    if (findings.device)
        device_close(findings.device, &ignored);
    return code;
}
