#include "agent/device.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/handover/saved_loop.h"
#include "agent/mount/device_name.h"
#include "common/util.h"
#include "fuse/volume_process.h"

/* udev opens a device after each change, and lets go of it a moment later. */
#define CLOSE_WAIT_MS 1000
#define DETACH_WAIT_MS 3000
#define RETRY_US (5 * US_PER_MS)

struct device {
    const struct options *options;
    struct volume_client *volume;
    struct region region;
    struct loop loop; /* closed before device_attach() and after device_detach() */
};

static int find_region(struct device *device, enum device_use use, struct error *error)
{
    const struct options *options = device->options;
    struct lun_file lun = device_lun(device);
    struct error cause;
    int result = 0;
    if (*options->device_name && (use == DEVICE_INSPECT || *options->uuid))
        result = identify_anything(&lun, options, &device->region, &cause);
    else if (use != DEVICE_ATTACH || *options->uuid)
        result = identify_file_system(&lun, options, &device->region, &cause);
    else if (options->partition)
        result = identify_partition(&lun, options->partition, &device->region, &cause);
    return result < 0 ? fail(error, result, "%s: %s", options->source.text, cause.text) : 0;
}

int device_open(const struct options *options, struct stats *stats, enum device_use use,
                struct device **device, struct error *error)
{
    assert(options->source.kind != SOURCE_DIRECTORY);
    struct device made = {.options = options, .loop = LOOP_NONE};
    int result = loop_check(error);
    if (result == 0)
        result = volume_start(options, use == DEVICE_INSPECT ? VOLUME_INSPECT : VOLUME_SERVE, stats,
                              &made.volume, error);
    if (result < 0)
        return result;
    result = find_region(&made, use, error);
    if (result < 0) {
        struct error ignored;
        volume_stop(made.volume, &ignored);
        return result;
    }
    *device = g_memdup2(&made, sizeof made);
    return 0;
}

void device_offer(const struct device *device, struct parcel *offer)
{
    const struct region *region = &device->region;
    volume_offer(device->volume, offer);
    saved_loop_put(offer, "device.loop", &device->loop);
    parcel_put_number(offer, "region.partition", region->partition);
    parcel_put_number(offer, "region.offset", region->offset);
    parcel_put_number(offer, "region.size", region->size);
    parcel_put_text(offer, "region.type", region->type);
    parcel_put_text(offer, "region.uuid", region->uuid);
}

int device_inherit(const struct options *options, struct stats *stats, struct parcel *offer,
                   struct device **inherited, struct error *error)
{
    struct device *device = *inherited = g_new(struct device, 1);
    *device = (struct device){
        .options = options,
        .loop = saved_loop_take(offer, "device.loop"),
        .region.partition = parcel_number(offer, "region.partition"),
        .region.offset = parcel_number(offer, "region.offset"),
        .region.size = parcel_number(offer, "region.size"),
    };
    struct region *region = &device->region;
    g_strlcpy(region->type, parcel_text(offer, "region.type"), sizeof region->type);
    g_strlcpy(region->uuid, parcel_text(offer, "region.uuid"), sizeof region->uuid);
    return volume_inherit(options, stats, offer, &device->volume, error);
}

/* In RBD each operation is dear, and the kernel reads ahead by no more than one request. */
static void limit_requests(struct device *device)
{
    loop_limit_requests(&device->loop, device->options->source.kind == SOURCE_RBD ? 1024 : 256);
}

int device_attach(struct device *device, struct error *error)
{
    assert(device->loop.fd < 0);
    struct loop_backing backing = {
        .fd = volume_lun_fd(device->volume),
        .offset = device->region.offset,
        .size = device->region.size,
        .sector_size = volume_sector_size(device->volume),
        .read_only = device->options->read_only,
        .direct = true,
    };
    int result = loop_attach(&backing, &device->loop, error);
    if (result < 0)
        return result;
    device_name_drop_stale(&device->loop);
    limit_requests(device);
    return 0;
}

/*
 * eBPF stays off. Hints and classes need the pages of a file system of ours, and barriers need to
 * know that it has no fast_commit.
 */
void device_note_identity(struct device *device)
{
    struct lun_file lun = device_lun(device);
    uint64_t uuid_offset;
    /* A LUN with a bad first block can still be attached, to rescue the rest. */
    if (identify_uuid_offset(&lun, &device->region, &uuid_offset) == 0)
        volume_bind(device->volume, 0, device->region.offset, uuid_offset, false);
}

struct volume_client *device_volume(const struct device *device)
{
    return device ? device->volume : NULL;
}

const struct region *device_region(const struct device *device)
{
    return &device->region;
}

const struct loop *device_loop(const struct device *device)
{
    return &device->loop;
}

struct lun_file device_lun(const struct device *device)
{
    const struct volume_client *volume = device->volume;
    return (struct lun_file){volume_lun_fd(volume), volume_size(volume),
                             volume_sector_size(volume)};
}

int device_flush(struct device *device)
{
    /* After device_detach() the kernel has no cache of it left. */
    if (device->loop.fd < 0)
        return 0;
    int result = device->options->read_only || fsync(device->loop.fd) == 0 ? 0 : -errno;
    int flushed = volume_flush(device->volume);
    return result < 0 ? result : flushed;
}

int device_grow(struct device *device, struct error *error)
{
    int result = volume_grow(device->volume, error);
    if (result < 0)
        return result;
    struct lun_file lun = device_lun(device);
    struct region now = device->region;
    if (now.partition) {
        result = identify_partition(&lun, now.partition, &now, error);
        if (result < 0)
            return result;
        if (now.offset != device->region.offset || now.size < loop_size(&device->loop))
            return fail(error, -EINVAL, "partition %u has moved or shrunk", now.partition);
    }
    /* The loop driver takes the size that the kernel has cached for the file. */
    struct statx ignored;
    statx(lun.fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &ignored);
    return loop_resize(&device->loop, now.size, error);
}

bool device_becomes_idle(const struct device *device, unsigned wait_ms)
{
    for (uint64_t deadline_us = now_us() + wait_ms * US_PER_MS; loop_is_busy(&device->loop);
         g_usleep(RETRY_US))
        if (now_us() >= deadline_us)
            return false;
    return true;
}

int device_detach(struct device *device, struct error *error)
{
    /* Only closing the device shows whether anybody else has it open. */
    struct loop *loop = &device->loop;
    if (loop_release(loop, DETACH_WAIT_MS) || !loop_reopen(loop->id, loop))
        return 0;
    limit_requests(device);
    return fail(error, -EBUSY, "%s is busy: a program has it open", loop->path);
}

int device_close(struct device *device, struct error *error)
{
    loop_release(&device->loop, CLOSE_WAIT_MS);
    int result = volume_stop(device->volume, error);
    g_free(device);
    return result;
}
