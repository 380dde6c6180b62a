/* flush and grow. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/instance.h"

/* With no overlay: the file system if there is one, then the device's own cache and the volume. */
static int flush_device(struct instance *instance)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    struct error ignored;
    int result = instance_reach_lower(instance, &lower, &ignored);
    if (result == 0)
        result = syncfs(lower.root_fd) < 0 ? -errno : 0;
    else if (result == -ENOENT)
        result = instance->options.read_only || fsync(instance->loop.fd) == 0 ? 0 : -errno;
    int flushed = volume_flush(instance->volume);
    return result < 0 ? result : flushed;
}

int instance_flush(struct instance *instance, struct error *error)
{
    if (instance->phase == PHASE_FROZEN)
        return 0;
    int result = instance->overlay ? overlay_sync(instance->overlay) : flush_device(instance);
    if (result < 0)
        return fail(error, result, "not everything written to %s could be made durable (%s)",
                    instance->options.mountpoint, overlay_strerror(result));
    return 0;
}

static int grow_device(struct instance *instance, struct error *error)
{
    int result = volume_grow(instance->volume, error);
    if (result < 0)
        return result;
    struct lun_file lun = instance_lun(instance);
    struct region now = instance->region;
    if (now.partition) {
        result = identify_partition(&lun, now.partition, &now, error);
        if (result < 0)
            return result;
        if (now.offset != instance->region.offset || now.size < loop_size(&instance->loop))
            return fail(error, -EINVAL, "partition %u has moved or shrunk", now.partition);
    }
    /* The loop driver takes the size that the kernel has cached for the file. */
    struct statx ignored;
    statx(lun.fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &ignored);
    return loop_resize(&instance->loop, now.size, error);
}

static int grow_file_system(struct instance *instance, struct error *error)
{
    AUTO_LOWER struct lower lower = LOWER_NONE;
    int result = instance_reach_lower(instance, &lower, error);
    if (result == 0)
        result = lower_grow(&lower, instance->region.type, loop_size(&instance->loop), error);
    return result < 0 ? result : instance_flush(instance, error);
}

int instance_grow(struct instance *instance, json_object **result, struct error *error)
{
    if (!instance->volume)
        return fail(error, -EINVAL,
                    "the source is a directory: grow its disk with resize2fs or xfs_growfs, and "
                    "the mount follows");
    if (instance->options.read_only || instance->phase == PHASE_FROZEN)
        return fail(error, -EROFS, "%s cannot grow while it is %s", instance->options.mountpoint,
                    instance->options.read_only ? "read-only" : "frozen");

    uint64_t before = loop_size(&instance->loop);
    int code = grow_device(instance, error);
    if (code == 0 && !instance->attach_only)
        code = grow_file_system(instance, error);
    if (code < 0)
        return code;
    *result = json_object_new_object();
    json_object_object_add(*result, "old_bytes", json_object_new_uint64(before));
    json_object_object_add(*result, "new_bytes",
                           json_object_new_uint64(loop_size(&instance->loop)));
    json_object_object_add(*result, "partition",
                           json_object_new_uint64(instance->region.partition));
    return 0;
}
