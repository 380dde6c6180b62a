#include "fuse/overlay/overlay.h"

#include <errno.h>
#include <malloc.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "agent/files/rings.h"
#include "common/util.h"
#include "fuse/connection.h"
#include "fuse/overlay/attributes.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/collector.h"
#include "fuse/overlay/data.h"
#include "fuse/overlay/directories.h"
#include "fuse/overlay/fast_paths.h"
#include "fuse/overlay/ioctls.h"
#include "fuse/overlay/learning.h"
#include "fuse/overlay/names.h"
#include "fuse/overlay/opens.h"
#include "fuse/overlay/policy.h"
#include "fuse/overlay/refusals.h"
#include "fuse/overlay/ring_gate.h"
#include "fuse/overlay/visible_mount.h"
#include "fuse/overlay/walks.h"
#include "fuse/overlay/workers.h"
#include "fuse/overlay/xattrs.h"

/* Readahead, writeback of mappings and closes in flight. The kernel's default is 12. */
#define MAX_BACKGROUND 128

#define MAX_HELD_FILES 16384

static void on_init(void *userdata, struct fuse_conn_info *connection)
{
    (void)userdata;
    /*
     * Not the writeback cache, which reads before a partial write. Not locks, which the kernel does
     * well alone. Not exports, which would send us the IDs of forgotten nodes. Not O_TRUNC within
     * OPEN, which comes before the kernel's last checks and is not ordered with writes.
     */
    connection->want =
        connection->capable &
        (FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_DONT_MASK | FUSE_CAP_POSIX_ACL |
         FUSE_CAP_IOCTL_DIR | FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO |
         FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_CACHE_SYMLINKS);
    connection->max_write = KERNEL_MAX_TRANSFER;
    connection->max_background = MAX_BACKGROUND;
}

static int on_syncfs(void *userdata, pid_t caller)
{
    struct overlay *overlay = userdata;
    if (collector_owns_thread(caller))
        return 0;
    return flusher_sync(overlay->flusher, &overlay->errors_seen_by_syncfs);
}

static bool on_unmount(void *userdata)
{
    struct overlay *overlay = userdata;
    overlay->is_unmounted = true;
    flusher_sync(overlay->flusher, &overlay->errors_seen_by_syncfs);
    if (!overlay->defers_unmount)
        return true;
    workers_announce_exit(overlay->workers);
    return false;
}

static void on_change(void *userdata)
{
    const struct overlay_config *config = &((struct overlay *)userdata)->config;
    config->prepare_change(config->context);
}

static void on_request(void *userdata, const struct fuse_in_header *request)
{
    ring_gate_enter(&((struct overlay *)userdata)->nodes, request);
}

/* `fuse_fd` is taken over. A negative one is the failure to open it. */
static int open_connection(struct kernel *kernel, int fuse_fd, struct overlay *overlay,
                           struct error *error)
{
    static const struct kernel_hooks hooks = {
        .syncfs = on_syncfs,
        .unmount = on_unmount,
        .birth_time = attributes_with_birth_time,
        .prepare_change = on_change,
        .before_serving = on_request,
        .after_serving = ring_gate_leave,
        .may_block = workers_step_aside,
        .before_reply = workers_step_back,
    };
    struct fuse_lowlevel_ops operations = {.init = on_init};
    names_add_operations(&operations);
    attributes_add_operations(&operations);
    xattrs_add_operations(&operations);
    directories_add_operations(&operations);
    opens_add_operations(&operations);
    data_add_operations(&operations);
    refusals_add_operations(&operations);
    ioctls_add_operations(&operations);
    return fuse_fd < 0 ? fuse_fd
                       : kernel_open(kernel, fuse_fd, &operations, &hooks, overlay, error);
}

static void pin_node(void *owner)
{
    node_share_use(owner);
}

static void wake_parked(void *overlay)
{
    parking_wake(((struct overlay *)overlay)->parking);
}

static void close_rings(void *overlay)
{
    rings_close_all(((struct overlay *)overlay)->rings);
}

static void unpin_node(void *owner)
{
    struct node *node = owner;
    node_lock(node);
    learning_note_drained(node);
    node_release_and_unlock(node);
}

/* A file with held writes keeps a descriptor. Most are left for the files that users have open. */
static unsigned max_held_files(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return CLAMP(limit.rlim_cur / 4, 1, MAX_HELD_FILES);
}

static int open_lower(struct overlay *overlay, struct error *error)
{
    const struct options *options = overlay->config.options;
    if (options->idmap && !callers_are_in_proc())
        return fail(error, -EINVAL,
                    "idmap needs the /proc of bassd's own PID namespace: mount that");
    overlay->lower_fd = openat(overlay->config.lower_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (overlay->lower_fd < 0)
        return fail_errno(error, "cannot open the lower file system");
    int result = nodes_init(&overlay->nodes, overlay->lower_fd) ?: nodes_add_root(&overlay->nodes);
    if (result < 0)
        return fail(error, result,
                    "cannot open files of %s by handle (this needs ext4 or XFS, and "
                    "CAP_DAC_READ_SEARCH): %s",
                    options->source.text, strerror(-result));
    return 0;
}

static int start_parts(struct overlay *overlay, struct error *error)
{
    const struct options *options = overlay->config.options;
    int result;
    if ((result = parking_new(overlay->config.stats, &overlay->parking)) < 0)
        return fail(error, result, "cannot make an eventfd: %s", strerror(-result));

    /* Any worker may hold a range. With an arena each, what one frees no other could use. */
    mallopt(M_ARENA_MAX, 1);
    const struct flusher_config flusher = {
        .lower_fd = overlay->lower_fd,
        .volume = overlay->config.volume,
        .stats = overlay->config.stats,
        .memory_bytes = options_held_bytes(options),
        .max_age_us = options->max_age_us,
        .max_files = max_held_files(),
        .needs_leases = overlay->scoped,
        .pin = pin_node,
        .unpin = unpin_node,
        .has_room = wake_parked,
        .gather = close_rings,
        .context = overlay,
    };
    if ((result = flusher_start(&flusher, &overlay->flusher)) < 0)
        return fail(error, result, "cannot start the flusher: %s", strerror(-result));
    if ((result = rings_start(&flusher, overlay->flusher, &overlay->rings)) < 0)
        return fail(error, result, "cannot start the rings' thread: %s", strerror(-result));
    if (options->prefetch &&
        (result = walks_start(overlay->config.stats, &overlay->walks, error)) < 0)
        return result;
    overlay->learning = learning_start(options, overlay->config.stats, overlay->lower_fd);
    return 0;
}

static int start_workers(struct overlay *overlay, const struct fuse_init_in *earlier,
                         struct error *error)
{
    const struct overlay_config *config = &overlay->config;
    overlay->collector = collector_new(overlay->visible);
    int result = kernel_negotiate(&overlay->kernel, earlier, config->options->idmap, error);
    if (result < 0)
        return result;
    if (!overlay->kernel.no_passthrough)
        learning_note_passthrough(overlay->learning);
    /* Below a directory, a real I/O scheduler could starve an idle thread that holds our locks. */
    bool follows_io_priority = config->volume && config->options->bpf;
    result =
        workers_start(&overlay->kernel, overlay->parking, follows_io_priority, &overlay->workers);
    if (result < 0)
        return fail(error, result, "cannot start the overlay's threads: %s", strerror(-result));
    fast_paths_report(config->options, config->stats, &overlay->kernel,
                      config->block_device != NULL);
    return 0;
}

static int mount_and_serve(struct overlay *overlay, struct error *error)
{
    int result = open_connection(&overlay->kernel, connection_open(error), overlay, error);
    if (result == 0)
        result =
            visible_mount_attach(&overlay->config, overlay->kernel.fd, &overlay->visible, error);
    if (result < 0)
        return result;
    result = start_workers(overlay, NULL, error);
    if (result < 0) {
        kernel_close(&overlay->kernel); /* first, or the unmount would wait for an answer */
        if (!overlay->scoped)
            umount2(overlay->config.options->mountpoint, MNT_DETACH);
        return result;
    }
    workers_set_intake(overlay->workers, true);
    return 0;
}

static void free_overlay(struct overlay *overlay)
{
    kernel_close(&overlay->kernel);
    walks_stop(overlay->walks);
    rings_stop(overlay->rings);
    flusher_stop(overlay->flusher);
    learning_stop(overlay->learning);
    parking_free(overlay->parking);
    directories_free(overlay->directories);
    nodes_clear(&overlay->nodes);
    close_fd(&overlay->lower_fd);
    collector_free(overlay->collector);
    visible_mount_free(overlay->visible);
    open_files_free(overlay->open_files);
    policy_free(overlay->policy);
    g_free(overlay);
}

static struct overlay *new_overlay(const struct overlay_config *config)
{
    const struct options *options = config->options;
    struct overlay *overlay = g_new0(struct overlay, 1);
    overlay->config = *config;
    overlay->lower_fd = -1;
    overlay->exclusive = config->volume || strcmp(options->source.text, options->mountpoint) == 0;
    overlay->scoped = options_have_scope(options);
    overlay->no_rings = fast_paths_why_no_rings(options);
    overlay->open_files = open_files_new();
    overlay->directories = directories_new();
    overlay->policy = policy_new(options);
    refusals_init(overlay);
    return overlay;
}

int overlay_start(const struct overlay_config *config, struct overlay **started,
                  struct error *error)
{
    struct overlay *overlay = new_overlay(config);
    int result =
        open_lower(overlay, error) ?: start_parts(overlay, error) ?: mount_and_serve(overlay, error);
    if (result < 0) {
        free_overlay(overlay);
        return result;
    }
    *started = overlay;
    return 0;
}

void overlay_offer(struct overlay *overlay, struct parcel *offer)
{
    learning_save(overlay->learning);
    parcel_put_fd(offer, "overlay.fuse", overlay->kernel.fd);
    parcel_put_rows(offer, "overlay.init", &overlay->kernel.init, 1, sizeof overlay->kernel.init);
    /* This very descriptor, which knows of the errors that syncfs has yet to report. */
    parcel_put_fd(offer, "overlay.lower", overlay->lower_fd);
    visible_mount_offer(overlay->visible, offer);
}

int overlay_inherit(const struct overlay_config *config, struct parcel *offer,
                    struct overlay **inherited, struct error *error)
{
    struct overlay *overlay = *inherited = new_overlay(config);
    struct fuse_init_in init = {0};
    parcel_copy_rows(offer, "overlay.init", &init, 1, sizeof init);
    int fuse_fd = parcel_take_fd(offer, "overlay.fuse");
    overlay->lower_fd = parcel_take_fd(offer, "overlay.lower");
    overlay->visible = visible_mount_inherit(&overlay->config, offer);
    int result = parcel_check(offer, error);
    if (result == 0 && (result = nodes_init(&overlay->nodes, overlay->lower_fd)) < 0)
        error_set(error, "cannot make handles of the lower files: %s", strerror(-result));
    if (result == 0)
        result = start_parts(overlay, error);
    if (result == 0)
        result = open_connection(&overlay->kernel, fuse_fd, overlay, error);
    return result ?: start_workers(overlay, &init, error);
}

dev_t overlay_device(const struct overlay *overlay)
{
    return visible_mount_device(overlay->visible);
}

int overlay_detached_fd(const struct overlay *overlay)
{
    return visible_mount_detached_fd(overlay->visible);
}

void overlay_close_detached(struct overlay *overlay)
{
    visible_mount_close_detached(overlay->visible);
}

int overlay_exit_fd(const struct overlay *overlay)
{
    return workers_exit_fd(overlay->workers);
}

void overlay_defer_unmount(struct overlay *overlay, bool defer)
{
    overlay->defers_unmount = defer;
}

int overlay_hold_connection(const struct overlay *overlay)
{
    int fd = fcntl(overlay->kernel.fd, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

static void note_mappable(struct open_file *file, void *found)
{
    *(bool *)found |= file->mappable;
}

static bool may_lack_stores(struct overlay *overlay)
{
    bool found = false;
    open_files_visit(overlay->open_files, note_mappable, &found);
    /* No mapping outlives the mount, though the RELEASE of a file with readahead can. */
    return found && !overlay->is_unmounted;
}

static void add_mappable(struct open_file *file, void *ids)
{
    if (file->mappable)
        g_array_append_val(ids, file->node->id);
}

static int run_collector(struct overlay *overlay)
{
    if (overlay->kernel.forwards_syncfs && overlay->config.block_device)
        return collector_collect(overlay->collector);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(fuse_ino_t));
    open_files_visit(overlay->open_files, add_mappable, ids);
    return collector_collect_each(overlay->collector, (fuse_ino_t *)ids->data, ids->len,
                                  overlay->nodes.generation);
}

static int collect_stores(struct overlay *overlay)
{
    if (!may_lack_stores(overlay))
        return 0;
    /*
     * The collector waits for an unmount that is under way, and its own close may be one. So none
     * may wait for us: neither one that begins from now on, nor one that has begun since we looked.
     */
    bool deferred = atomic_exchange(&overlay->defers_unmount, false);
    int result = overlay->is_unmounted ? 0 : run_collector(overlay);
    overlay->defers_unmount = deferred;
    return result == -OVERLAY_MOUNT_IS_HIDDEN && overlay->is_unmounted ? 0 : result;
}

int overlay_sync(struct overlay *overlay)
{
    int collected = collect_stores(overlay);
    return flusher_sync(overlay->flusher, &overlay->errors_seen_by_flush) ?: collected;
}

void overlay_drain(struct overlay *overlay)
{
    flusher_drain_all(overlay->flusher);
}

int overlay_pause(struct overlay *overlay)
{
    /* First, since the stores arrive as writes, which a pause holds up. */
    int result = collect_stores(overlay);
    if (result < 0)
        return result;
    parking_set_frozen(overlay->parking, true);
    flusher_set_paused(overlay->flusher, true);
    result = flusher_sync(overlay->flusher, &overlay->errors_seen_by_flush);
    if (result < 0)
        overlay_resume(overlay);
    return result;
}

const char *overlay_strerror(int result)
{
    if (result == -OVERLAY_MOUNT_IS_HIDDEN)
        return "the mount is covered or detached, so stores to mapped files are out of reach";
    return strerror(-result);
}

void overlay_resume(struct overlay *overlay)
{
    flusher_set_paused(overlay->flusher, false);
    parking_set_frozen(overlay->parking, false);
}

int overlay_stop(struct overlay *overlay)
{
    if (!overlay)
        return 0;
    /* What waits for other requests has to end while those are still served. */
    overlay_resume(overlay);
    collector_stop(overlay->collector);
    refusals_stop(overlay);
    workers_stop(overlay->workers);
    opens_close_all(overlay);
    kernel_close(&overlay->kernel);

    _Atomic uint64_t errors_seen = 0;
    int result = flusher_sync(overlay->flusher, &errors_seen);
    free_overlay(overlay);
    return result;
}

void overlay_check(const struct options *options, struct stats *stats)
{
    struct error error;
    struct kernel kernel = {0};
    int result = open_connection(&kernel, connection_open(&error), NULL, &error);
    AUTO_CLOSE int mount_fd = result ?: connection_mount(kernel.fd, "bass", S_IFDIR, &error);
    if (mount_fd >= 0 && kernel_negotiate(&kernel, NULL, options->idmap, &error) == 0) {
        fast_paths_report(options, stats, &kernel, true);
    } else {
        feature_set(&stats->features.absorb, FEATURE_FAILED, "%s", error.text);
        feature_set(&stats->features.passthrough, FEATURE_OFF, "needs the overlay");
        feature_set(&stats->features.ring, FEATURE_OFF, "needs the overlay");
        feature_set(&stats->features.patch, FEATURE_OFF, "needs the overlay");
        feature_set(&stats->features.syncfs, FEATURE_OFF, "needs the overlay");
    }
    kernel_close(&kernel);
    learning_check(options, stats);
}
