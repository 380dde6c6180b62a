#include "fuse/overlay/nodes.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "agent/files/lower.h"
#include "common/lock.h"
#include "common/util.h"
#include "fuse/overlay/workers.h"

union handle_space {
    struct file_handle handle;
    char bytes[sizeof(struct file_handle) + MAX_HANDLE_SZ];
};

static size_t handle_size(const struct file_handle *handle)
{
    return sizeof *handle + handle->handle_bytes;
}

static unsigned hash_handle(const void *key)
{
    const struct file_handle *handle = key;
    unsigned hash = 2166136261U; /* FNV-1a */
    for (unsigned i = 0; i < handle->handle_bytes; i++)
        hash = (hash ^ handle->f_handle[i]) * 16777619U;
    return hash;
}

static gboolean same_handle(const void *a, const void *b)
{
    return handle_size(a) == handle_size(b) && memcmp(a, b, handle_size(a)) == 0;
}

static int handle_of(int fd, union handle_space *space, int *mount_id)
{
    space->handle.handle_bytes = MAX_HANDLE_SZ;
    return name_to_handle_at(fd, "", &space->handle, mount_id, AT_EMPTY_PATH) < 0 ? -errno : 0;
}

static void free_node(void *pointer)
{
    struct node *node = pointer;
    close_fd(&node->fd);
    ring_free(node->ring);
    absorber_free(node->absorber);
    cookies_clear(&node->cookies);
    pthread_mutex_destroy(&node->lock);
    g_free(node->observation);
    g_free(node->name);
    g_free(node->handle);
    g_free(node);
}

static struct node *new_node(struct nodes *table, const void *handle, size_t size)
{
    struct node *node = g_new0(struct node, 1);
    node->table = table;
    node->handle = g_memdup2(handle, size);
    node->fd = -1;
    pthread_mutex_init(&node->lock, NULL);
    g_hash_table_insert(table->by_handle, node->handle, node);
    return node;
}

/* Returns the node with one more reference. A handle includes the inode's generation. */
static struct node *find_or_add(struct nodes *table, const struct file_handle *handle)
{
    LOCKED(&table->lock);
    struct node *node = g_hash_table_lookup(table->by_handle, handle);
    if (!node) {
        node = new_node(table, handle, handle_size(handle));
        node->id = id_table_add(table->by_id, node);
    }
    node->references++;
    return node;
}

/* Called with the table's lock. A node with an error to report stays, to be found again. */
static void drop_reference(struct node *node)
{
    while (node && --node->references == 0 && node->lookups == 0 &&
           !(node->absorber && absorber_is_busy(node->absorber))) {
        assert(node->users == 0 && node->opens == 0);
        struct node *parent = node->parent;
        id_table_remove(node->table->by_id, node->id);
        g_hash_table_remove(node->table->by_handle, node->handle);
        node = parent;
    }
}

void node_reference(struct node *node)
{
    LOCKED(&node->table->lock);
    node->references++;
}

struct node *node_reference_parent(struct node *node)
{
    LOCKED(&node->table->lock);
    if (node->parent)
        node->parent->references++;
    return node->parent;
}

void node_unreference(struct node *node)
{
    LOCKED(&node->table->lock);
    drop_reference(node);
}

int nodes_init(struct nodes *table, int root_fd)
{
    pthread_mutex_init(&table->lock, NULL);
    table->by_handle = g_hash_table_new_full(hash_handle, same_handle, NULL, free_node);
    table->by_id = id_table_new();
    table->generation = (uint32_t)random_id();
    table->root_fd = root_fd;
    union handle_space space;
    return handle_of(root_fd, &space, &table->mount_id);
}

int nodes_add_root(struct nodes *table)
{
    union handle_space space;
    int result = handle_of(table->root_fd, &space, &(int){0});
    if (result < 0)
        return result;
    /* The root is in use for good. */
    struct node *root = find_or_add(table, &space.handle);
    assert(root->id == FUSE_ROOT_ID);
    return node_use(root, ACCESS_PATH);
}

struct node *nodes_restore_slot(struct nodes *table, fuse_ino_t id, const void *handle, size_t size)
{
    LOCKED(&table->lock);
    struct node *node = size > 0 ? new_node(table, handle, size) : NULL;
    id_table_restore_slot(table->by_id, id, node);
    if (node) {
        node->id = id;
        node->references++;
    }
    return node;
}

size_t node_handle_size(const struct node *node)
{
    return handle_size(node->handle);
}

void nodes_clear(struct nodes *table)
{
    if (table->by_handle)
        g_hash_table_destroy(g_steal_pointer(&table->by_handle));
    id_table_free(g_steal_pointer(&table->by_id));
}

struct node *nodes_get(struct nodes *table, fuse_ino_t id)
{
    return id_table_get(table->by_id, id);
}

fuse_ino_t node_id(const struct node *node)
{
    return node->id;
}

void node_lock(struct node *node)
{
    if (pthread_mutex_trylock(&node->lock) == 0)
        return;
    workers_step_aside();
    pthread_mutex_lock(&node->lock);
}

static int open_lower(const struct node *node, enum access access)
{
    static const int flags[] = {
        [ACCESS_PATH] = O_PATH,
        [ACCESS_READ] = O_RDONLY,
        [ACCESS_APPEND] = O_RDWR | O_APPEND,
        [ACCESS_WRITE] = O_RDWR,
    };
    if (node->fd >= 0)
        return lower_reopen(node->fd, flags[access]);
    int fd = open_by_handle_at(node->table->root_fd, node->handle, flags[access] | O_CLOEXEC);
    /* It is not the caller who has too many files open. */
    return fd >= 0 ? fd : errno == EMFILE ? -ENFILE : -errno;
}

/* Uses `offered_fd`, if there is one and it is needed, and closes it otherwise. */
int node_use_fd(struct node *node, enum access access, int offered_fd)
{
    LOCKED(&node->lock);
    AUTO_CLOSE int fd = offered_fd;
    /* Other users go on with the descriptor's number, so more access comes in under that. */
    if (node->fd < 0 || node->access < access) {
        if (fd < 0 && (fd = open_lower(node, access)) < 0)
            return fd;
        if (node->fd < 0)
            node->fd = take_fd(&fd);
        else if (dup3(fd, node->fd, O_CLOEXEC) < 0)
            return -errno;
        node->access = access;
    }
    if (node->users++ == 0)
        node_reference(node);
    return 0;
}

int node_use(struct node *node, enum access access)
{
    return node_use_fd(node, access, -1);
}

void node_share_use(struct node *node)
{
    unsigned users_before = node->users++;
    assert(users_before > 0);
}

/* The last close frees the blocks of a deleted file, and those set aside for a written one. */
static bool closing_may_block(const struct node *node)
{
    struct stat status;
    return workers_is_listener() &&
           (node->access > ACCESS_READ || fstat(node->fd, &status) < 0 || status.st_nlink == 0);
}

void node_release_and_unlock(struct node *node)
{
    assert(node->users > 0 && node->fd >= 0);
    bool last = --node->users == 0;
    if (last) {
        if (closing_may_block(node))
            workers_step_aside();
        close_fd(&node->fd);
    }
    pthread_mutex_unlock(&node->lock);
    if (last)
        node_unreference(node);
}

void node_release(struct node *node)
{
    node_lock(node);
    node_release_and_unlock(node);
}

void node_release_pointer(struct node **node)
{
    if (*node)
        node_release(*node);
}

int nodes_use(struct nodes *table, fuse_ino_t id, enum access access, struct node **node)
{
    struct node *found = nodes_get(table, id);
    int result = found ? node_use(found, access) : -ESTALE;
    if (result == 0)
        *node = found;
    return result;
}

int nodes_adopt(struct nodes *table, int fd, enum access access, struct node **node)
{
    union handle_space space;
    int mount_id, result = handle_of(fd, &space, &mount_id);
    if (result < 0 || mount_id != table->mount_id) {
        close(fd);
        return result ?: -EXDEV;
    }
    struct node *found = find_or_add(table, &space.handle);
    result = node_use_fd(found, access, fd);
    if (result == 0)
        *node = found;
    node_unreference(found);
    return result;
}

int node_find_child(struct node *parent, const char *name, struct node **child)
{
    int fd = openat(parent->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == EMFILE ? -ENFILE : -errno;
    return nodes_adopt(parent->table, fd, ACCESS_PATH, child);
}

/* Directories that were moved below us could otherwise come to be their own ancestors. */
static bool is_within(const struct node *node, const struct node *ancestor)
{
    while (node && node != ancestor)
        node = node->parent;
    return node != NULL;
}

void node_place(struct node *node, struct node *parent, const char *name, unsigned lookups)
{
    LOCKED(&node->table->lock);
    node->lookups += lookups;
    if ((node->parent == parent && strcmp(node->name, name) == 0) || is_within(parent, node))
        return;
    parent->references++;
    drop_reference(node->parent);
    node->parent = parent;
    g_free(node->name);
    node->name = g_strdup(name);
}

void nodes_forget(struct nodes *table, fuse_ino_t id, uint64_t lookups)
{
    struct node *node = nodes_get(table, id);
    if (!node)
        return;
    pthread_mutex_lock(&table->lock);
    node->lookups -= MIN(lookups, node->lookups);
    bool let_go = node->lookups == 0 && node->kept;
    node->kept &= !let_go;
    if (node->references == 0) { /* frees it, if nothing else keeps it */
        node->references++;
        drop_reference(node);
    }
    pthread_mutex_unlock(&table->lock);
    if (let_go)
        node_release(node);
}

bool nodes_forgetting_may_block(struct nodes *table, fuse_ino_t id, uint64_t lookups)
{
    LOCKED(&table->lock);
    const struct node *node = nodes_get(table, id);
    return node && node->kept && node->lookups <= lookups;
}

void node_keep_until_forgotten(struct node *node)
{
    LOCKED(&node->table->lock);
    if (node->kept || node->lookups == 0)
        return;
    node->kept = true;
    node_share_use(node);
}

static _Atomic(struct node *) *recent_place(struct node *node)
{
    return &node->table->recent_directories[node->id % RECENT_DIRECTORIES];
}

void node_keep_while_recent(struct node *node)
{
    if (*recent_place(node) == node)
        return;
    node_share_use(node);
    struct node *displaced = atomic_exchange(recent_place(node), node);
    if (displaced)
        node_release(displaced);
}

void node_stop_keeping_recent(struct node *node)
{
    struct node *expected = node;
    if (atomic_compare_exchange_strong(recent_place(node), &expected, NULL))
        node_release(node);
}

struct absorber *node_absorber(struct node *node, struct flusher *flusher)
{
    LOCKED(&node->lock);
    if (!node->absorber)
        node->absorber = absorber_new(flusher, node, &node->fd);
    return node->absorber;
}

int node_stat(struct node *node, struct stat *status)
{
    ring_close(node->ring);
    struct absorber *absorber = node->absorber;
    int result = absorber                      ? absorber_stat(absorber, status)
                 : fstat(node->fd, status) < 0 ? -errno
                                               : 0;
    if (result == 0 && !S_ISDIR(status->st_mode) && status->st_nlink > 1)
        node->may_be_shared = true;
    return result;
}

char *node_path(struct node *node)
{
    GString *path = g_string_new(NULL);
    LOCKED(&node->table->lock);
    for (; node->parent; node = node->parent) {
        if (path->len > 0)
            g_string_prepend_c(path, '/');
        g_string_prepend(path, node->name);
    }
    return g_string_free(path, false);
}

char *node_name(struct node *node, uint64_t *directory)
{
    LOCKED(&node->table->lock);
    *directory = node->parent ? hash_handle(node->parent->handle) : 0;
    return g_strdup(node->name ?: "");
}
