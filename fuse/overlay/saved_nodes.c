#include "fuse/overlay/saved_nodes.h"

#include "common/lock.h"

/* One for each slot of the table. Texts and the handle are places in the parcel. */
struct node_row {
    uint64_t id, parent, lookups;
    int64_t known_size;
    uint64_t known_mtime_ns;
    uint32_t handle; /* no bytes in a free slot */
    uint32_t name;
    int32_t fd;
    uint8_t access, kept, may_be_shared, is_known;
};

struct time_row {
    int64_t seconds, ns;
};

/* One for each regular file that has been opened. */
struct file_row {
    uint64_t node, error_count;
    struct time_row mtime, ctime, drained_ctime;
    int32_t last_errno, backing_id;
    uint32_t reason;
    uint8_t mode, error_is_unreported, loss_may_be_visible;
    uint8_t may_be_mapped, cache_is_stale, doubts_cache;
    uint8_t unused[6];
};

static struct time_row row_of_time(struct timespec time)
{
    return (struct time_row){time.tv_sec, time.tv_nsec};
}

static struct timespec time_of(struct time_row row)
{
    return (struct timespec){row.seconds, row.ns};
}

/* Other users are threads that read ahead or have just drained, and may close it at any time. */
static bool has_lasting_use(const struct node *node)
{
    return node->opens > 0 || node->kept || node->id == FUSE_ROOT_ID;
}

static struct node_row row_of_node(const struct node *node, struct parcel *parcel)
{
    return (struct node_row){
        .id = node->id,
        .parent = node->parent ? node->parent->id : 0,
        .lookups = node->lookups,
        .known_size = node->known_size,
        .known_mtime_ns = node->known_mtime_ns,
        .handle = parcel_add_bytes(parcel, node->handle, node_handle_size(node)),
        .name = parcel_add_text(parcel, node->name ?: ""),
        .fd = has_lasting_use(node) ? parcel_add_fd(parcel, node->fd) : -1,
        .access = node->access,
        .kept = node->kept,
        .may_be_shared = node->may_be_shared,
        .is_known = node->is_known,
    };
}

static struct file_row row_of_file(const struct node *node, struct parcel *parcel)
{
    struct file_past past = absorber_past(node->absorber);
    const char *reason = node->reason;
    return (struct file_row){
        .node = node->id,
        .error_count = past.errors.count,
        .mtime = row_of_time(past.times.mtime),
        .ctime = row_of_time(past.times.ctime),
        .drained_ctime = row_of_time(past.times.drained_ctime),
        .last_errno = -past.errors.last,
        .backing_id = node->backing_id,
        .reason = parcel_add_text(parcel, reason && node->opens > 0 ? reason : ""),
        .mode = node->mode,
        .error_is_unreported = past.errors.unreported,
        .loss_may_be_visible = past.errors.may_be_visible,
        .may_be_mapped = node->may_be_mapped,
        .cache_is_stale = node->cache_is_stale,
        .doubts_cache = node->doubts_cache,
    };
}

void saved_nodes_put(struct nodes *table, struct parcel *parcel)
{
    g_autoptr(GArray) nodes = g_array_new(false, false, sizeof(struct node_row));
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(struct file_row));
    g_autoptr(GArray) cookies = g_array_new(false, false, sizeof(struct cookie_row));
    uint32_t no_handle = parcel_add_bytes(parcel, "", 0);
    LOCKED(&table->lock);
    for (uint32_t slot = 0; slot < id_table_slots(table->by_id); slot++) {
        uint64_t id = id_table_slot_id(table->by_id, slot);
        const struct node *node = nodes_get(table, id);
        struct node_row row =
            node ? row_of_node(node, parcel) : (struct node_row){.id = id, .handle = no_handle};
        g_array_append_val(nodes, row);
        if (node)
            cookies_save(&node->cookies, id, cookies);
        if (node && node->absorber) {
            struct file_row file = row_of_file(node, parcel);
            g_array_append_val(files, file);
        }
    }
    parcel_put_table(parcel, "nodes", nodes);
    parcel_put_table(parcel, "nodes.files", files);
    parcel_put_table(parcel, "nodes.cookies", cookies);
    parcel_put_number(parcel, "nodes.generation", table->generation);
}

static void restore_node(struct node *node, const struct node_row *row, struct parcel *parcel)
{
    struct node *parent = nodes_get(node->table, row->parent);
    if (parent)
        node_place(node, parent, parcel_text_at(parcel, row->name), 0);
    node->lookups = row->lookups;
    node->known_size = row->known_size;
    node->known_mtime_ns = row->known_mtime_ns;
    node->may_be_shared = row->may_be_shared;
    node->is_known = row->is_known;

    int fd = parcel_take_fd_at(parcel, row->fd);
    if (fd < 0)
        return;
    node_use_fd(node, row->access, fd);
    if (row->kept)
        node_keep_until_forgotten(node);
    if (node->id == FUSE_ROOT_ID)
        node_share_use(node);
}

static void restore_file(struct node *node, const struct file_row *row, struct flusher *flusher,
                         struct parcel *parcel)
{
    struct file_past past = {
        .errors = {row->error_count, -row->last_errno, row->error_is_unreported,
                   row->loss_may_be_visible},
        .times = {time_of(row->mtime), time_of(row->ctime), time_of(row->drained_ctime)},
    };
    absorber_set_past(node_absorber(node, flusher), &past);
    node->backing_id = row->backing_id;
    node->reason = g_intern_string(parcel_text_at(parcel, row->reason));
    node->mode = row->mode;
    node->may_be_mapped = row->may_be_mapped;
    node->cache_is_stale = row->cache_is_stale;
    node->doubts_cache = row->doubts_cache;
}

struct restored_node {
    struct node *node;
    bool is_in_use;
};

static void let_go(void *pointer)
{
    struct restored_node *restored = pointer;
    if (restored->is_in_use)
        node_release(restored->node);
    if (restored->node)
        node_unreference(restored->node);
}

GArray *saved_nodes_take(struct nodes *table, struct flusher *flusher, struct parcel *parcel)
{
    table->generation = parcel_number(parcel, "nodes.generation");
    g_autoptr(GArray) rows = parcel_table(parcel, "nodes", sizeof(struct node_row));
    GArray *nodes = g_array_sized_new(false, true, sizeof(struct restored_node), rows->len);
    g_array_set_clear_func(g_array_set_size(nodes, rows->len), let_go);
    struct restored_node *restored = (struct restored_node *)nodes->data;
    const struct node_row *row = (const struct node_row *)rows->data;
    for (unsigned i = 0; i < rows->len; i++) {
        size_t size;
        const void *handle = parcel_bytes_at(parcel, row[i].handle, &size);
        restored[i].node = nodes_restore_slot(table, row[i].id, handle, size);
    }
    /* Only now, since a parent may have a later slot. */
    for (unsigned i = 0; i < rows->len; i++) {
        if (restored[i].node)
            restore_node(restored[i].node, &row[i], parcel);
        restored[i].is_in_use = restored[i].node && restored[i].node->users > 0;
    }

    g_autoptr(GArray) files = parcel_table(parcel, "nodes.files", sizeof(struct file_row));
    for (unsigned i = 0; i < files->len; i++) {
        const struct file_row *file = &g_array_index(files, struct file_row, i);
        restore_file(nodes_get(table, file->node), file, flusher, parcel);
    }
    g_autoptr(GArray) cookies = parcel_table(parcel, "nodes.cookies", sizeof(struct cookie_row));
    for (unsigned i = 0; i < cookies->len; i++) {
        const struct cookie_row *cookie = &g_array_index(cookies, struct cookie_row, i);
        cookies_restore(&nodes_get(table, cookie->node)->cookies, cookie);
    }
    return nodes;
}
