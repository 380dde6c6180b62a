#include "agent/files/routes.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "agent/files/identity.h"
#include "agent/files/lease.h"
#include "agent/files/lower.h"
#include "common/log.h"
#include "common/util.h"

struct range_list {
    struct range *ranges[ROUTES_MAX_RANGES];
    size_t count;
    uint64_t bytes;
};

struct plan {
    int fd;
    uint64_t size;
    uint32_t sector_size; /* 0 if the file allows no direct I/O */
    bool may_patch;
    bool none_cached;
    struct extent_window extents;

    struct range_list patched, direct, cached;
    struct patch patches[ROUTES_MAX_RANGES];
    uint64_t pages_to_fetch[ROUTES_MAX_RANGES];
    size_t fetch_count;
    uint64_t waits_avoided;
};

/* The extents of an XFS realtime file are on another device. */
static bool is_on_main_device(int fd)
{
    struct fsxattr attributes;
    return ioctl(fd, FS_IOC_FSGETXATTR, &attributes) == 0 &&
           !(attributes.fsx_xflags & FS_XFLAG_REALTIME);
}

static int examine_file(struct plan *plan, bool have_volume)
{
    struct statx status;
    if (statx(plan->fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_DIOALIGN, &status) < 0)
        return -errno;
    plan->size = status.stx_size;

    /* ext4 gives an alignment of 0 for journalled, inline and verity data. It says since 6.1. */
    bool alignment_known = status.stx_mask & STATX_DIOALIGN;
    plan->sector_size = alignment_known ? status.stx_dio_offset_align : RANGE_PAGE_SIZE;
    if (plan->sector_size > RANGE_PAGE_SIZE ||
        status.stx_attributes & (STATX_ATTR_ENCRYPTED | STATX_ATTR_COMPRESSED | STATX_ATTR_DAX))
        plan->sector_size = 0;

    plan->may_patch = have_volume && alignment_known && plan->sector_size > 0 &&
                      lower_residency_is_exact() && is_on_main_device(plan->fd);
    return 0;
}

/*
 * Without the lease, others may be caching pages or freeing blocks. With it, the file must not be
 * opened again, as direct I/O and mincore() would do. The page cache is safe either way.
 */
static void limit_to_lease(struct plan *plan)
{
    if (!plan->may_patch || !lease_is_intact(plan->fd))
        plan->sector_size = 0;
    plan->none_cached = !lower_residency_is_exact();
}

static bool may_be_cached(const struct plan *plan, uint64_t page)
{
    return !plan->none_cached && lower_cached_pages(plan->fd, page, RANGE_PAGE_SIZE) != 0;
}

static void add_range(struct range_list *list, struct range *range)
{
    list->ranges[list->count++] = range;
    list->bytes += range->length;
}

/* Ranges in one page share its route, since the cache has all of a page or none. */
static void plan_page(struct plan *plan, struct range *const *ranges, size_t count)
{
    uint64_t start = ranges[0]->offset, end = range_end(ranges[count - 1]);
    uint64_t page = round_down(start, RANGE_PAGE_SIZE), device_offset = 0;
    bool cold = page < plan->size && !may_be_cached(plan, page);
    bool plain = cold && plan->sector_size > 0 && end <= plan->size &&
                 lower_find_plain(&plan->extents, start, end, &device_offset);

    struct range_list *route = &plan->cached;
    if (plain && plan->may_patch)
        route = &plan->patched;
    else if (plain && round_up(end, plan->sector_size) <= plan->size)
        route = &plan->direct;

    if (cold && ranges[0]->length < RANGE_PAGE_SIZE) {
        plan->waits_avoided += plain || end > plan->size;
        if (route == &plan->cached)
            plan->pages_to_fetch[plan->fetch_count++] = page;
    }
    for (size_t i = 0; i < count; i++) {
        if (route == &plan->patched)
            plan->patches[route->count] = (struct patch){
                .device_offset = device_offset + (ranges[i]->offset - start),
                .length = ranges[i]->length,
                .data = ranges[i]->data,
            };
        add_range(route, ranges[i]);
    }
}

static void plan_ranges(struct plan *plan, struct range *const *ranges, size_t count)
{
    uint64_t start = ranges[0]->offset, end = range_end(ranges[count - 1]);
    plan->none_cached = plan->none_cached || lower_cached_pages(plan->fd, start, end - start) == 0;
    plan->extents.fd = plan->fd;
    plan->extents.limit = end;

    for (size_t first = 0, next = 0; first < count; first = next) {
        uint64_t page = ranges[first]->offset / RANGE_PAGE_SIZE;
        while (next < count && ranges[next]->offset / RANGE_PAGE_SIZE == page)
            next++;
        plan_page(plan, ranges + first, next - first);
    }
}

static int account(const struct routes *routes, _Atomic uint64_t *route_bytes, uint64_t bytes,
                   size_t count, int result)
{
    if (result < 0)
        stats_add(&routes->stats->drain_errors, count);
    else
        stats_add(route_bytes, bytes);
    return result;
}

/* Writes ranges that follow each other without a gap. */
static int write_run(int fd, struct range *const *ranges, size_t count)
{
    struct iovec vector[ROUTES_MAX_RANGES];
    for (size_t i = 0; i < count; i++)
        vector[i] = (struct iovec){ranges[i]->data, ranges[i]->length};
    ssize_t written = pwritev(fd, vector, (int)count, (off_t)ranges[0]->offset);
    uint64_t reached = ranges[0]->offset + MAX(written, 0);

    /* After a short write, the next one either goes on or names the cause. */
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++)
        if (range_end(ranges[i]) > reached)
            result = pwrite_all(fd, ranges[i]->data, ranges[i]->length, ranges[i]->offset);
    return result;
}

static int write_cached(const struct routes *routes, int fd, const struct range_list *list)
{
    space_charge(routes->space, list->count);
    int result = 0;
    for (size_t first = 0, next; first < list->count; first = next) {
        struct range *const *ranges = list->ranges;
        for (next = first + 1; next < list->count; next++)
            if (ranges[next]->offset != range_end(ranges[next - 1]))
                break;
        int status = account(routes, &routes->stats->cache_route_bytes,
                             range_end(ranges[next - 1]) - ranges[first]->offset, next - first,
                             write_run(fd, ranges + first, next - first));
        result = result ?: status;
    }
    return result;
}

int routes_flush(const struct routes *routes)
{
    if (!routes->volume)
        return 0;
    uint64_t before = losses_before_flush(routes->losses);
    int result = volume_flush(routes->volume);
    if (result == 0)
        losses_after_flush(routes->losses, before);
    return result;
}

static int write_patches(const struct routes *routes, const struct plan *plan)
{
    const struct range_list *list = &plan->patched;
    if (list->count == 0)
        return 0;
    struct file_id file = lower_file_id(plan->fd);
    losses_begin_patches(routes->losses, file);
    int result = volume_patch(routes->volume, file.inode, plan->patches, list->count);
    losses_end_patches(routes->losses, file);
    /* If this fails, so does the next sync's own. */
    if (result == 0 && losses_need_flush(routes->losses))
        routes_flush(routes);
    return account(routes, &routes->stats->patch_route_bytes, list->bytes, list->count, result);
}

static int write_direct(const struct routes *routes, const struct plan *plan)
{
    const struct range_list *list = &plan->direct;
    if (list->count == 0)
        return 0;
    int result =
        sectors_write(routes->sectors, plan->fd, plan->sector_size, list->ranges, list->count);
    if (result == -EOPNOTSUPP)
        return write_cached(routes, plan->fd, list);
    return account(routes, &routes->stats->sector_route_bytes, list->bytes, list->count, result);
}

int routes_write(const struct routes *routes, int fd, struct range *const *ranges, size_t count,
                 void (*planned)(void *context, struct plan_summary summary), void *context)
{
    assert(count <= ROUTES_MAX_RANGES);
    if (count == 0)
        return 0;
    struct plan *plan = &(struct plan){.fd = fd};

    /* There was room when these writes were acknowledged, so now they may use the reserve. */
    int result = identity_assume(IDENTITY_ROOT) ?: examine_file(plan, routes->volume != NULL);
    if (result < 0)
        return account(routes, NULL, 0, count, result);
    if (routes->needs_leases)
        limit_to_lease(plan);
    plan_ranges(plan, ranges, count);
    struct plan_summary summary = {
        .has_overwrites = ranges[0]->offset < plan->size,
        .has_small_patches = plan->patched.bytes < plan->patched.count * RANGE_PAGE_SIZE,
        .waits_avoided = plan->waits_avoided,
    };
    planned(context, summary);
    /* A stopped file system still says where the blocks are, but could not refuse a patch. */
    if ((result = stoppage_check_fully(routes->stoppage->type, fd)) < 0)
        return account(routes, NULL, 0, count, result);
    log_debug("files: inode %ju drains from %ju to %ju: %zu ranges as patches, %zu as sectors and "
              "%zu through the cache",
              lower_inode(fd), (uintmax_t)ranges[0]->offset,
              (uintmax_t)range_end(ranges[count - 1]), plan->patched.count, plan->direct.count,
              plan->cached.count);

    /* Patches go first: whatever the other routes then read into the cache includes them. */
    int patched = write_patches(routes, plan);
    int direct = write_direct(routes, plan);
    if (plan->fetch_count > 1)
        for (size_t i = 0; i < plan->fetch_count; i++)
            posix_fadvise(fd, (off_t)plan->pages_to_fetch[i], RANGE_PAGE_SIZE, POSIX_FADV_WILLNEED);
    int cached = write_cached(routes, fd, &plan->cached);
    return patched ?: direct ?: cached;
}
