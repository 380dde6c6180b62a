#include "fuse/overlay/opens.h"

#include <assert.h>
#include <errno.h>
#include <unistd.h>

#include "agent/files/lock.h"
#include "agent/files/lower.h"
#include "common/util.h"
#include "fuse/overlay/attributes.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/names.h"
#include "fuse/overlay/policy.h"

static bool is_for_writing(int flags)
{
    return (flags & O_ACCMODE) != O_RDONLY;
}

/* The functions down to close_file() are called with the node's lock. */

static void count_in_gauges(struct overlay *overlay, const struct node *node, int change)
{
    struct stats *stats = overlay->config.stats;
    if (node->opens > 0)
        stats_add(node->mode == MODE_ABSORBING ? &stats->absorbing_files
                                               : &stats->passthrough_files,
                  change);
}

static bool start_passthrough(struct overlay *overlay, struct node *node)
{
    /* Every writer gets the credentials of this moment, so they must be good for no reserve. */
    if (overlay->kernel.no_passthrough || identity_assume(IDENTITY_NOBODY) < 0)
        return false;
    int backing_id = kernel_backing_open(&overlay->kernel, node->fd);
    node->backing_id = MAX(backing_id, 0);
    node->cache_is_stale |= backing_id > 0;
    return backing_id > 0;
}

/* In passthrough, root's reserve is out of reach. */
static bool needs_reserve(struct overlay *overlay, const struct open_file *file)
{
    return file->writing && file->opener.uid == 0 && flusher_space_is_short(overlay->flusher);
}

static void choose_mode(struct overlay *overlay, const struct open_file *file, int flags,
                        uint64_t size)
{
    struct node *node = file->node;
    bool first = node->opens == 0;
    if (!first && node->mode != MODE_FORWARDING)
        return;
    /* Only we know of held writes and of their errors, so the last mode goes on. */
    if (first && node->mode != MODE_PASSTHROUGH && absorber_is_busy(file->absorber)) {
        node->reason = "opened again before its writes were settled";
        return;
    }

    struct verdict verdict = file->append_only ? (struct verdict){false, "append-only"}
                                               : policy_judge(overlay, node, flags, size);
    /* A passthrough mapping outlives its open, and would miss whatever we hold. */
    if (verdict.absorb && !lower_is_only_user(node->fd))
        verdict = (struct verdict){false, "still mapped, or open outside of this mount"};
    if (verdict.absorb) {
        node->mode = MODE_ABSORBING;
        node->may_be_mapped = false;
    } else if (first) {
        bool forwards =
            file->append_only || ((flags & O_ACCMODE) == O_RDWR && needs_reserve(overlay, file) &&
                                  lower_is_only_user(node->fd));
        bool passes = !forwards && start_passthrough(overlay, node);
        node->mode = passes ? MODE_PASSTHROUGH : MODE_FORWARDING;
    }
    node->reason = verdict.reason;
}

/*
 * In passthrough, O_DIRECT stays on even after F_SETFL, with which dd turns it off for a last
 * partial block. The reserve is not for a descriptor that can read: the kernel would serve its
 * splices from a cache that passthrough writes leave stale.
 */
static bool must_see_writes(struct overlay *overlay, const struct open_file *file, int flags)
{
    return (file->writing && flags & O_DIRECT) ||
           ((flags & O_ACCMODE) == O_WRONLY && needs_reserve(overlay, file));
}

static struct open_reply join_opens(struct overlay *overlay, struct open_file *file, int flags,
                                    uint64_t size)
{
    struct node *node = file->node;
    bool cache_is_good = overlay->exclusive || node->opens > 0;
    count_in_gauges(overlay, node, -1);
    choose_mode(overlay, file, flags, size);
    node->opens++;
    count_in_gauges(overlay, node, 1);
    absorber_set_holding(file->absorber, node->mode == MODE_ABSORBING);

    bool passthrough = node->mode == MODE_PASSTHROUGH;
    file->direct_io = file->append_only || (passthrough && must_see_writes(overlay, file, flags));
    file->mappable = !passthrough && !file->direct_io && (flags & O_ACCMODE) == O_RDWR;
    node->writing_opens += file->writing;
    node->mappable_opens += file->mappable;
    return (struct open_reply){
        .backing_id = node->backing_id,
        .direct_io = file->direct_io,
        .keep_cache = !passthrough && cache_is_good && !node->cache_is_stale,
    };
}

static void leave_opens(struct overlay *overlay, struct node *node)
{
    count_in_gauges(overlay, node, -1);
    node->opens--;
    count_in_gauges(overlay, node, 1);
    /* This open did not keep the stale cache, if there was one. */
    node->cache_is_stale &= node->mode == MODE_PASSTHROUGH;
    if (node->opens > 0)
        return;

    node->cache_is_stale |= node->writer_has_died;
    node->writer_has_died = false;
    if (node->backing_id)
        kernel_backing_close(&overlay->kernel, node->backing_id);
    node->backing_id = 0;
    if (node->may_be_mapped && lower_is_only_user(node->fd))
        node->may_be_mapped = false;
    /* Soon, so that the descriptor is free and the next open has its choice of modes. */
    absorber_drain_soon(node->absorber);
}

/*
 * The kernel withdraws the write of a process that is killed before we have read the request. Since
 * Linux 7.3 it keeps those bytes in its cache, where they would pass for written.
 */
static bool may_have_left_a_write(const struct open_file *file)
{
    return file->writing && !file->direct_io && file->node->mode != MODE_PASSTHROUGH &&
           thread_is_exiting(file->opening_thread);
}

static void close_file(struct overlay *overlay, struct open_file *file)
{
    struct node *node = file->node;
    pthread_mutex_lock(&overlay->opens_lock);
    id_table_remove(overlay->open_files, file->handle);
    pthread_mutex_unlock(&overlay->opens_lock);
    node->writing_opens -= file->writing;
    node->mappable_opens -= file->mappable;
    bool died = may_have_left_a_write(file);
    g_free(file);

    node_lock(node);
    node->writer_has_died |= died;
    leave_opens(overlay, node);
    node_release_and_unlock(node);
}

void opens_close_all(struct overlay *overlay)
{
    uint32_t cursor = 0;
    for (struct open_file *file; (file = id_table_next(overlay->open_files, &cursor));)
        close_file(overlay, file);
}

/* Checks that the kernel above us cannot make, and that a shared descriptor passed long ago. */
static int check_open(const struct overlay *overlay, const struct node *node, int flags,
                      struct statx *status)
{
    if (statx(node->fd, "", AT_EMPTY_PATH, STATX_SIZE, status) < 0)
        return -errno;
    int stopped = is_for_writing(flags) ? stoppage_check(overlay->lower_type, node->fd) : 0;
    if (stopped < 0)
        return stopped;
    if (is_for_writing(flags) &&
        (status->stx_attributes & STATX_ATTR_IMMUTABLE ||
         (status->stx_attributes & STATX_ATTR_APPEND && !(flags & O_APPEND))))
        return -EPERM;
    AUTO_CLOSE int direct_fd = flags & O_DIRECT ? lower_reopen(node->fd, O_RDONLY | O_DIRECT) : -1;
    return flags & O_DIRECT ? MIN(direct_fd, 0) : 0;
}

/* Takes over the use of the node, if it succeeds. */
static int open_node(fuse_req_t request, struct node **used, int flags, struct open_reply *reply)
{
    struct overlay *overlay = overlay_of(request);
    struct node *node = *used;
    struct statx status;
    int result = check_open(overlay, node, flags, &status);
    if (result != 0)
        return result;

    struct open_file *file = g_new0(struct open_file, 1);
    file->node = g_steal_pointer(used);
    file->absorber = node_absorber(node, overlay->flusher);
    file->opener = caller_of(request);
    file->opening_thread = fuse_req_ctx(request)->pid;
    file->writing = is_for_writing(flags);
    file->append_only = file->writing && status.stx_attributes & STATX_ATTR_APPEND;
    file->errors_seen = absorber_errors_seen(file->absorber);

    node_lock(node);
    *reply = join_opens(overlay, file, flags, status.stx_size);
    pthread_mutex_unlock(&node->lock);

    LOCKED(&overlay->opens_lock);
    reply->handle = file->handle = id_table_add(overlay->open_files, file);
    return 0;
}

static struct open_file *file_with(const struct overlay *overlay, uint64_t handle)
{
    struct open_file *file = id_table_get(overlay->open_files, handle);
    assert(file); /* the kernel sends RELEASE after the file's last request */
    return file;
}

struct open_file *open_file_of(fuse_req_t request, const struct fuse_file_info *info)
{
    return file_with(overlay_of(request), info->fh);
}

/* Returns whether the node has only now become one that can be changed through a mapping. */
static bool note_mappable(const struct overlay *overlay, const struct open_reply *reply, int flags)
{
    return reply->backing_id && (flags & O_ACCMODE) == O_RDWR &&
           !atomic_exchange(&file_with(overlay, reply->handle)->node->may_be_mapped, true);
}

static int open_existing(fuse_req_t request, fuse_ino_t id, int flags, struct open_reply *reply)
{
    struct overlay *overlay = overlay_of(request);
    AUTO_RELEASE struct node *node = NULL;
    int result =
        nodes_use(&overlay->nodes, id, is_for_writing(flags) ? ACCESS_WRITE : ACCESS_READ, &node);
    if (result == -EPERM && flags & O_APPEND)
        result = nodes_use(&overlay->nodes, id, ACCESS_APPEND, &node);
    if (result != 0 || (result = open_node(request, &node, flags, reply)) != 0)
        return result;

    struct open_file *file = file_with(overlay, reply->handle);
    if (note_mappable(overlay, reply, flags))
        attributes_invalidate(overlay, file->node);
    /* A mapping in passthrough could change any part of an append-only file. */
    if (file->append_only && reply->backing_id && (flags & O_ACCMODE) == O_RDWR) {
        close_file(overlay, file);
        return -EPERM;
    }
    return 0;
}

static void on_open(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct overlay *overlay = overlay_of(request);
    struct open_reply reply = {0};
    int result = open_existing(request, id, info->flags, &reply);
    if (result != 0)
        reply_result(request, result);
    else if (kernel_reply_open(request, NULL, reply) < 0)
        close_file(overlay, file_with(overlay, reply.handle));
}

static int create_file(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                       int flags, struct fuse_entry_param *entry, struct open_reply *reply)
{
    struct overlay *overlay = overlay_of(request);
    AUTO_RELEASE struct node *parent = NULL;
    AUTO_RELEASE struct node *node = NULL;
    int result = use_node(request, parent_id, &parent) ?: names_create_as_caller(request);
    if (result != 0)
        return result;

    bool unnamed = (flags & O_TMPFILE) == O_TMPFILE;
    int how = O_RDWR | O_CLOEXEC | (unnamed ? flags & (O_TMPFILE | O_EXCL) : O_CREAT | O_EXCL);
    int fd = openat(parent->fd, unnamed ? "." : name, how, mode & ~S_IFMT);
    /* If the name appeared below us, the kernel has to look again and check the caller's rights. */
    if (fd < 0)
        return errno == EEXIST && !(flags & O_EXCL) ? -ESTALE : -errno;
    if ((result = nodes_adopt(&overlay->nodes, fd, ACCESS_WRITE, &node)) != 0 ||
        (result = names_make_entry(overlay, parent, unnamed ? "(unnamed)" : name, node, entry)) < 0)
        return result;

    if ((result = open_node(request, &node, flags, reply)) != 0)
        names_withdraw(overlay, entry);
    else if (note_mappable(overlay, reply, flags))
        entry->attr_timeout = attributes_timeout(overlay, file_with(overlay, reply->handle)->node);
    return result;
}

static void on_create(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                      struct fuse_file_info *info)
{
    struct overlay *overlay = overlay_of(request);
    struct fuse_entry_param entry = {0};
    struct open_reply reply = {0};
    int result = create_file(request, parent_id, name, mode, info->flags, &entry, &reply);
    if (result != 0) {
        reply_result(request, result);
    } else if (kernel_reply_open(request, &entry, reply) < 0) {
        close_file(overlay, file_with(overlay, reply.handle));
        names_withdraw(overlay, &entry);
    }
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id;
    close_file(overlay_of(request), open_file_of(request, info));
    reply_result(request, 0);
}

void opens_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = on_open;
    operations->create = on_create;
    operations->release = on_release;
}
