#include "fuse/overlay/open_files.h"

#include <assert.h>

#include "agent/files/lock.h"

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
