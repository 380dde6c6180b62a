#include "fuse/overlay/open_files.h"

#include <assert.h>

#include "common/lock.h"

struct open_files {
    pthread_mutex_t lock; /* for changing and for walking the table */
    struct id_table *by_handle;
};

struct open_files *open_files_new(void)
{
    struct open_files *table = g_new0(struct open_files, 1);
    pthread_mutex_init(&table->lock, NULL);
    table->by_handle = id_table_new();
    return table;
}

void open_files_free(struct open_files *table)
{
    assert(!id_table_next(table->by_handle, &(uint32_t){0}));
    id_table_free(table->by_handle);
    pthread_mutex_destroy(&table->lock);
    g_free(table);
}

void open_files_add(struct open_files *table, struct open_file *file)
{
    LOCKED(&table->lock);
    file->handle = id_table_add(table->by_handle, file);
}

void open_files_remove(struct open_files *table, const struct open_file *file)
{
    LOCKED(&table->lock);
    id_table_remove(table->by_handle, file->handle);
}

struct open_file *open_files_get(const struct open_files *table, uint64_t handle)
{
    struct open_file *file = id_table_get(table->by_handle, handle);
    assert(file);
    return file;
}

void open_files_visit(struct open_files *table,
                      void (*visit)(struct open_file *file, void *context), void *context)
{
    LOCKED(&table->lock);
    uint32_t cursor = 0;
    for (struct open_file *file; (file = id_table_next(table->by_handle, &cursor));)
        visit(file, context);
}

static void add_to_array(struct open_file *file, void *array)
{
    g_ptr_array_add(array, file);
}

GPtrArray *open_files_list(struct open_files *table)
{
    GPtrArray *files = g_ptr_array_new();
    open_files_visit(table, add_to_array, files);
    return files;
}

/* One for each slot of the table. */
struct open_file_row {
    uint64_t handle;
    uint64_t node; /* 0 in a free slot */
    uint64_t errors_seen;
    uint32_t uid, gid;
    int32_t opening_thread;
    uint8_t writing, append_only, mappable, direct_io;
    uint32_t reports_closes;
    int32_t reading_thread;
};

static struct open_file_row row_of(const struct open_file *file)
{
    return (struct open_file_row){
        .handle = file->handle,
        .node = node_id(file->node),
        .errors_seen = file->errors_seen,
        .uid = file->opener.uid,
        .gid = file->opener.gid,
        .opening_thread = file->opening_thread,
        .writing = file->writing,
        .append_only = file->append_only,
        .mappable = file->mappable,
        .direct_io = file->direct_io,
        .reports_closes = file->reports_closes,
        .reading_thread = file->reading_thread,
    };
}

void open_files_save(struct open_files *table, struct parcel *parcel)
{
    LOCKED(&table->lock);
    g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct open_file_row));
    for (uint32_t slot = 0; slot < id_table_slots(table->by_handle); slot++) {
        uint64_t handle = id_table_slot_id(table->by_handle, slot);
        const struct open_file *file = id_table_get(table->by_handle, handle);
        struct open_file_row row = file ? row_of(file) : (struct open_file_row){.handle = handle};
        g_array_append_val(rows, row);
    }
    parcel_put_table(parcel, "open-files", rows);
}

static struct open_file *file_of(const struct open_file_row *row, struct node *node)
{
    struct open_file *file = g_new(struct open_file, 1);
    *file = (struct open_file){
        .handle = row->handle,
        .node = node,
        .absorber = node->absorber,
        .opener = {row->uid, row->gid},
        .opening_thread = row->opening_thread,
        .writing = row->writing,
        .append_only = row->append_only,
        .mappable = row->mappable,
        .direct_io = row->direct_io,
        .reports_closes = row->reports_closes,
        .reading_thread = row->reading_thread,
        .errors_seen = row->errors_seen,
    };
    node_share_use(node);
    return file;
}

void open_files_restore(struct open_files *table, struct nodes *nodes, struct parcel *parcel)
{
    LOCKED(&table->lock);
    g_autoptr(GArray) rows = parcel_table(parcel, "open-files", sizeof(struct open_file_row));
    for (unsigned i = 0; i < rows->len; i++) {
        const struct open_file_row *row = &g_array_index(rows, struct open_file_row, i);
        struct node *node = nodes_get(nodes, row->node);
        id_table_restore_slot(table->by_handle, row->handle, node ? file_of(row, node) : NULL);
    }
}
