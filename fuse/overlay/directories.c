#include "fuse/overlay/directories.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "common/lock.h"
#include "common/util.h"
#include "fuse/overlay/names.h"
#include "fuse/overlay/walks.h"

/* The kernel sends the reads of one open directory one at a time. */
struct directory {
    uint64_t handle;
    struct node *node;     /* in use */
    bool was_cold_at_open; /* XFS starts reading it then */
    pthread_mutex_t lock;
    DIR *stream;           /* opened by the first read: the kernel may have them all cached */
    bool is_hashed;        /* its positions are too long to be cookies */
    off_t position;        /* of the next entry to hand out, in the lower directory */
    bool was_sought;       /* `position` may lie before that entry, which may be a later one */
    off_t cookie;          /* the same, as the kernel knows it */
    struct dirent *unsent; /* that entry, if it has been read but did not fit */
};

struct directories {
    pthread_mutex_t lock; /* for changing the table */
    struct id_table *by_handle;
};

static struct directory *directory_of(fuse_req_t request, const struct fuse_file_info *info)
{
    const struct directories *table = overlay_of(request)->directories;
    struct directory *directory = id_table_get(table->by_handle, info->fh);
    assert(directory); /* the kernel sends RELEASEDIR after the last request */
    return directory;
}

/* Takes over the use of the node. */
static struct directory *new_directory(struct node *node)
{
    struct directory *directory = g_new0(struct directory, 1);
    directory->node = node;
    pthread_mutex_init(&directory->lock, NULL);
    return directory;
}

static struct directory *add_directory(struct directories *table, struct node *node)
{
    struct directory *directory = new_directory(node);
    LOCKED(&table->lock);
    directory->handle = id_table_add(table->by_handle, directory);
    return directory;
}

static void close_directory(struct directories *table, struct directory *directory)
{
    pthread_mutex_lock(&table->lock);
    id_table_remove(table->by_handle, directory->handle);
    pthread_mutex_unlock(&table->lock);
    pthread_mutex_lock(&directory->lock);
    if (directory->stream)
        closedir(directory->stream);
    pthread_mutex_unlock(&directory->lock);
    node_release(directory->node);
    g_free(directory);
}

struct directories *directories_new(void)
{
    struct directories *table = g_new0(struct directories, 1);
    pthread_mutex_init(&table->lock, NULL);
    table->by_handle = id_table_new();
    return table;
}

void directories_free(struct directories *table)
{
    uint32_t cursor = 0;
    for (struct directory *open; (open = id_table_next(table->by_handle, &cursor));)
        close_directory(table, open);
    id_table_free(table->by_handle);
    pthread_mutex_destroy(&table->lock);
    g_free(table);
}

/* One for each slot of the table. */
struct directory_row {
    uint64_t handle;
    uint64_t node; /* 0 in a free slot */
    int64_t fd;
};

void directories_save(struct directories *table, struct parcel *parcel)
{
    LOCKED(&table->lock);
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct directory_row));
    for (uint32_t slot = 0; slot < id_table_slots(table->by_handle); slot++) {
        struct directory_row row = {.handle = id_table_slot_id(table->by_handle, slot)};
        const struct directory *directory = id_table_get(table->by_handle, row.handle);
        if (directory) {
            row.node = node_id(directory->node);
            row.fd = parcel_add_fd(parcel, directory->node->fd);
        }
        g_array_append_val(rows, row);
    }
    parcel_put_table(parcel, "directories", rows);
}

void directories_restore(struct directories *table, struct nodes *nodes, struct parcel *parcel)
{
    LOCKED(&table->lock);
    g_autoptr(GArray) rows = parcel_table(parcel, "directories", sizeof(struct directory_row));
    for (unsigned i = 0; i < rows->len; i++) {
        const struct directory_row *row = &g_array_index(rows, struct directory_row, i);
        struct node *node = nodes_get(nodes, row->node);
        struct directory *directory = node ? new_directory(node) : NULL;
        if (directory) {
            directory->handle = row->handle;
            node_use_fd(node, ACCESS_READ, parcel_take_fd_at(parcel, (int32_t)row->fd));
        }
        id_table_restore_slot(table->by_handle, row->handle, directory);
    }
}

static long blocks_read_by_this_thread(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_inblock;
}

static void on_opendir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    struct overlay *overlay = overlay_of(request);
    struct node *node = NULL;
    long read_before = overlay->walks ? blocks_read_by_this_thread() : 0;
    int result = nodes_use(&overlay->nodes, id, ACCESS_READ, &node);
    if (result != 0) {
        reply_result(request, result);
        return;
    }
    struct directory *directory = add_directory(overlay->directories, node);
    directory->was_cold_at_open = overlay->walks && blocks_read_by_this_thread() > read_before;
    info->fh = directory->handle;
    info->cache_readdir = info->keep_cache = overlay->exclusive;
    if (fuse_reply_open(request, info) < 0)
        close_directory(overlay->directories, directory);
}

static void on_releasedir(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *info)
{
    (void)id;
    close_directory(overlay_of(request)->directories, directory_of(request, info));
    reply_result(request, 0);
}

static int seek_directory(struct directory *directory, off_t cookie)
{
    if (!directory->stream) {
        AUTO_CLOSE int fd = lower_reopen(directory->node->fd, O_RDONLY | O_DIRECTORY);
        if (fd < 0)
            return fd;
        if (!(directory->stream = fdopendir(fd)))
            return -errno;
        take_fd(&fd);
        directory->is_hashed = lseek(directory->node->fd, 0, SEEK_END) == INT64_MAX;
    }
    /* A rewind must show what has changed, even if nothing was handed out yet. */
    if (cookie != directory->cookie || (cookie == 0 && directory->unsent)) {
        directory->cookie = cookie;
        directory->position =
            directory->is_hashed ? cookie_position(&directory->node->cookies, cookie) : cookie;
        seekdir(directory->stream, directory->position);
        directory->was_sought = cookie != 0;
        directory->unsent = NULL;
    }
    return 0;
}

/* An entry tells only the position of the next. Its own is found by looking from there. */
static bool unsent_may_lie_at_or_after(const struct directory *directory, off_t position)
{
    struct dirent64 first = {0};
    AUTO_CLOSE int fd = lower_reopen(directory->node->fd, O_RDONLY | O_DIRECTORY);
    return fd < 0 || lseek(fd, position, SEEK_SET) < 0 ||
           getdents64(fd, &first, sizeof first) < 0 ||
           strcmp(first.d_name, directory->unsent->d_name) == 0;
}

static off_t cookie_after_unsent(struct directory *directory)
{
    off_t previous = directory->position, next = directory->unsent->d_off;
    if (!directory->is_hashed)
        return next;
    if (directory->was_sought && unsent_may_lie_at_or_after(directory, cookie_rounding(next)))
        previous = next;
    return cookie_for(&directory->node->cookies, previous, next);
}

/* Returns the room that the entry takes, and adds it only if that is there. */
static size_t add_entry(fuse_req_t request, struct node *parent, const struct dirent *found,
                        off_t next_cookie, char *buffer, size_t room, bool with_attributes)
{
    const char *name = found->d_name;
    struct fuse_entry_param entry = {
        .attr = {.st_ino = found->d_ino, .st_mode = DTTOIF(found->d_type)},
    };
    if (!with_attributes)
        return fuse_add_direntry(request, buffer, room, name, &entry.attr, next_cookie);

    /* If the lookup fails, the name goes alone. */
    if (fuse_add_direntry_plus(request, NULL, 0, name, NULL, 0) <= room && strcmp(name, ".") != 0 &&
        strcmp(name, "..") != 0)
        names_look_up(overlay_of(request), parent, name, &entry);
    return fuse_add_direntry_plus(request, buffer, room, name, &entry, next_cookie);
}

static ssize_t list_entries(fuse_req_t request, struct directory *directory, char *buffer,
                            size_t size, off_t cookie, bool with_attributes)
{
    LOCKED(&directory->lock);
    int result = seek_directory(directory, cookie);
    if (result != 0)
        return result;

    for (size_t used = 0;;) {
        errno = 0;
        if (!directory->unsent && !(directory->unsent = readdir(directory->stream)))
            return used > 0 ? (ssize_t)used : -errno;
        off_t next_cookie = cookie_after_unsent(directory);
        size_t needed = add_entry(request, directory->node, directory->unsent, next_cookie,
                                  buffer + used, size - used, with_attributes);
        if (needed > size - used)
            return (ssize_t)used;
        used += needed;
        directory->position = directory->unsent->d_off;
        directory->cookie = next_cookie;
        directory->was_sought = false;
        directory->unsent = NULL;
    }
}

static void reply_entries(fuse_req_t request, const struct fuse_file_info *info, size_t size,
                          off_t cookie, bool with_attributes)
{
    struct directory *directory = directory_of(request, info);
    struct walks *walks = cookie == 0 ? overlay_of(request)->walks : NULL;
    long read_before = walks ? blocks_read_by_this_thread() : 0;
    char *buffer = kernel_reply_space();
    ssize_t used = list_entries(request, directory, buffer, MIN(size, KERNEL_MAX_TRANSFER), cookie,
                                with_attributes);
    if (walks && (directory->was_cold_at_open || blocks_read_by_this_thread() > read_before))
        walks_note_cold_listing(walks, fuse_req_ctx(request)->pid, directory->node);
    if (used < 0)
        reply_result(request, (int)used);
    else
        fuse_reply_buf(request, buffer, used);
}

static void on_readdir(fuse_req_t request, fuse_ino_t id, size_t size, off_t cookie,
                       struct fuse_file_info *info)
{
    (void)id;
    reply_entries(request, info, size, cookie, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t id, size_t size, off_t cookie,
                           struct fuse_file_info *info)
{
    (void)id;
    reply_entries(request, info, size, cookie, true);
}

static void on_fsyncdir(fuse_req_t request, fuse_ino_t id, int data_only,
                        struct fuse_file_info *info)
{
    (void)id;
    reply_result(request, flusher_sync_lower(overlay_of(request)->flusher,
                                             directory_of(request, info)->node->fd, data_only));
}

void directories_add_operations(struct fuse_lowlevel_ops *operations)
{
    operations->opendir = on_opendir;
    operations->releasedir = on_releasedir;
    operations->readdir = on_readdir;
    operations->readdirplus = on_readdirplus;
    operations->fsyncdir = on_fsyncdir;
}
