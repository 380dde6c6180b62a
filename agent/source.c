/* The steps towards the source that mounting, attaching and checking share. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/instance.h"
#include "agent/mount/directory.h"
#include "agent/mount/table.h"
#include "fuse/volume_process.h"

static int resolve_in_place(char path[PATH_MAX], struct error *error)
{
    g_autofree char *resolved = path_resolve(path);
    if (g_strlcpy(path, resolved, PATH_MAX) >= PATH_MAX)
        return fail(error, -ENAMETOOLONG, "the path %.80s... is too long", resolved);
    return 0;
}

int instance_resolve_paths(struct instance *instance, struct error *error)
{
    struct options *options = &instance->options;
    int result = *options->mountpoint ? resolve_in_place(options->mountpoint, error) : 0;
    if (result == 0 && options->source.kind == SOURCE_DIRECTORY)
        result = resolve_in_place(options->source.text, error);
    return result;
}

int instance_check_mountpoint(const struct instance *instance, struct error *error)
{
    const char *path = instance->options.mountpoint;
    g_autofree char *real = realpath(path, NULL);
    struct stat status;
    if (!real || stat(real, &status) < 0)
        return fail_errno(error, "cannot use the mount point %s", path);
    if (!S_ISDIR(status.st_mode))
        return fail(error, -ENOTDIR, "the mount point %s is not a directory", path);
    if (strcmp(real, path) != 0)
        return fail(error, -ELOOP, "%s leads through a link in a BASS mount: give %s instead", path,
                    real);

    g_autofree char *run = path_resolve(run_directory());
    if (path_is_within(run, path))
        return fail(error, -EINVAL, "a mount at %s would hide the control sockets in %s", path,
                    run);
    return 0;
}

struct lun_file instance_lun(const struct instance *instance)
{
    const struct volume_client *volume = instance->volume;
    return (struct lun_file){volume_lun_fd(volume), volume_size(volume),
                             volume_sector_size(volume)};
}

static int open_lun(struct instance *instance, bool inspect, struct error *error)
{
    const struct options *options = &instance->options;
    int result = loop_check(error);
    if (result == 0)
        result = volume_start(options, inspect ? VOLUME_INSPECT : VOLUME_SERVE, instance->stats,
                              &instance->volume, error);
    if (result < 0)
        return result;

    struct lun_file lun = instance_lun(instance);
    struct error cause;
    if (!instance->attach_only || *options->uuid)
        result = identify_file_system(&lun, options, &instance->region, &cause);
    else if (options->partition)
        result = identify_partition(&lun, options->partition, &instance->region, &cause);
    return result < 0 ? fail(error, result, "%s: %s", options->source.text, cause.text) : 0;
}

static int open_directory(struct instance *instance, struct error *error)
{
    const char *path = instance->options.source.text, *type;
    int fd = directory_open(path, &type, error);
    if (fd < 0)
        return fd;
    instance->directory_fd = fd;
    g_strlcpy(instance->region.type, type, sizeof instance->region.type);
    directory_add_warnings(fd, path, instance->warnings);

    struct stats *stats = instance->stats;
    struct feature *of_volume[] = {
        &stats->features.target, &stats->features.reservation, &stats->features.mailbox,
        &stats->features.bpf,    &stats->features.diff,        &stats->features.compress,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(of_volume); i++)
        feature_set(of_volume[i], FEATURE_OFF, "the source is a directory");
    return 0;
}

static void describe_overlay(struct instance *instance)
{
    struct stats *stats = instance->stats;
    if (instance->options.overlay) {
        feature_set(&stats->features.overlay, FEATURE_ON, "FUSE");
        return;
    }
    struct feature *of_overlay[] = {
        &stats->features.overlay,
        &stats->features.absorb,
        &stats->features.passthrough,
        &stats->features.patch,
    };
    const char *reason = instance->attach_only ? "attached as a block device" : "overlay=off";
    for (size_t i = 0; i < G_N_ELEMENTS(of_overlay); i++)
        feature_set(of_overlay[i], FEATURE_OFF, "%s", reason);
    feature_set(&stats->features.syncfs, FEATURE_ON, "nothing is held");
}

int instance_open_source(struct instance *instance, bool inspect, struct error *error)
{
    describe_overlay(instance);
    return instance->options.source.kind == SOURCE_DIRECTORY ? open_directory(instance, error)
                                                             : open_lun(instance, inspect, error);
}

int instance_reach_lower(const struct instance *instance, struct lower *lower, struct error *error)
{
    if (instance->lower.mount_fd >= 0)
        return lower_adopt(fcntl(instance->lower.mount_fd, F_DUPFD_CLOEXEC, 0),
                           instance->lower.attributes, lower, error);
    if (instance->attach_only || !loop_is_claimed(&instance->loop))
        return fail(error, -ENOENT, "BASS has no file system mounted from %s", instance->loop.path);
    return lower_join(instance->loop.path, instance->region.type, lower, error);
}
