#include "fuse/overlay/opens.h"

#include <errno.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "common/util.h"
#include "fuse/overlay/attributes.h"
#include "fuse/overlay/callers.h"
#include "fuse/overlay/grants.h"
#include "fuse/overlay/learning.h"
#include "fuse/overlay/modes.h"
#include "fuse/overlay/names.h"
#include "fuse/overlay/outside.h"

static bool is_for_writing(int flags)
{
    return (flags & O_ACCMODE) != O_RDONLY;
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
    grants_note_close(overlay, file);
    open_files_remove(overlay->open_files, file);
    /* Before the lock, which may take long: the program's next call may already ask for these. */
    node->writing_opens -= file->writing;
    node->mappable_opens -= file->mappable;
    if (may_have_left_a_write(file))
        node->doubts_cache = true;

    node_lock(node);
    if (file->writing)
        outside_note_written(overlay, node);
    modes_leave(overlay, file);
    node_release_and_unlock(node);
    g_free(file);
}

void opens_close_all(struct overlay *overlay)
{
    g_autoptr(GPtrArray) files = open_files_list(overlay->open_files);
    for (unsigned i = 0; i < files->len; i++)
        close_file(overlay, files->pdata[i]);
}

/* Checks that the kernel above us cannot make, and that a shared descriptor passed long ago. */
static int check_open(const struct overlay *overlay, const struct node *node, int flags,
                      struct statx *status)
{
    if (statx(node->fd, "", AT_EMPTY_PATH, STATX_SIZE | STATX_INO, status) < 0)
        return -errno;
    int stopped = is_for_writing(flags) ? flusher_check_stoppage(overlay->flusher, node->fd) : 0;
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
    *reply = modes_join(overlay, file, flags, &status);
    bool is_first = node->opens == 1;
    pthread_mutex_unlock(&node->lock);
    if (is_first && !(flags & (O_DIRECT | O_TRUNC)))
        learning_prefetch(overlay->learning, node);

    reply->reports_closes = file->reports_closes = grants_want_closes(request, file, flags);
    open_files_add(overlay->open_files, file);
    reply->handle = file->handle;
    return 0;
}

static struct open_file *file_in(const struct overlay *overlay, const struct open_reply *reply)
{
    return open_files_get(overlay->open_files, reply->handle);
}

/* Returns whether the node has only now become one that can be changed through a mapping. */
static bool note_mappable(const struct overlay *overlay, const struct open_reply *reply, int flags)
{
    return reply->backing_id && (flags & O_ACCMODE) == O_RDWR &&
           !atomic_exchange(&file_in(overlay, reply)->node->may_be_mapped, true);
}

static int open_existing(fuse_req_t request, fuse_ino_t id, int flags, struct open_reply *reply)
{
    struct overlay *overlay = overlay_of(request);
    AUTO_RELEASE struct node *node = NULL;
    int result =
        nodes_use(&overlay->nodes, id, is_for_writing(flags) ? ACCESS_WRITE : ACCESS_READ, &node);
    if (result == -EPERM && flags & O_APPEND) /* as for an append-only file */
        result = nodes_use(&overlay->nodes, id, ACCESS_APPEND, &node);
    if (result == 0)
        result = outside_check(overlay, node);
    if (result != 0 || (result = open_node(request, &node, flags, reply)) != 0)
        return result;

    struct open_file *file = file_in(overlay, reply);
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
        close_file(overlay, file_in(overlay, &reply));
}

static int create_file(fuse_req_t request, fuse_ino_t parent_id, const char *name, mode_t mode,
                       int flags, struct fuse_entry_param *entry, struct open_reply *reply)
{
    struct overlay *overlay = overlay_of(request);
    AUTO_RELEASE struct node *parent = NULL;
    AUTO_RELEASE struct node *node = NULL;
    int result = use_directory(request, parent_id, &parent) ?: names_create_as_caller(request);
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
        entry->attr_timeout = attributes_timeout(overlay, file_in(overlay, reply)->node);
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
        close_file(overlay, file_in(overlay, &reply));
        names_withdraw(overlay, &entry);
    }
}

static void on_release(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id;
    close_file(overlay_of(request), open_file_of(request, info));
    reply_result(request, 0);
}

/* The ring's gate has done all that is needed. ENOSYS would end these for the whole mount. */
static void on_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id, (void)info;
    reply_result(request, 0);
}

void opens_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->flush = on_flush;
    operations->open = on_open;
    operations->create = on_create;
    operations->release = on_release;
}
