/*
 * The numbers by which the kernel names our nodes, open files and open directories.
 *
 * An ID is a slot's index in its lower half, and how often that slot was used before in its upper
 * half. So no ID is given out twice: a late notification, or a handle from name_to_handle_at(2),
 * finds nothing rather than another file. The first ID is 1, which is FUSE's root, and none is 0.
 *
 * No I/O. id_table_get() needs no lock. The other calls need one, which is the owner's.
 */
#pragma once

#include <stdint.h>

struct id_table;

struct id_table *id_table_new(void);

/* Accepts NULL. The objects are the owner's to free. */
void id_table_free(struct id_table *table);

uint64_t id_table_add(struct id_table *table, void *object);
void id_table_remove(struct id_table *table, uint64_t id);

/* NULL if the ID was removed or never given out. Keeping the object alive is up to the caller. */
void *id_table_get(const struct id_table *table, uint64_t id);

/* Walks the objects, from a cursor of 0 until NULL. They may be removed on the way. */
void *id_table_next(const struct id_table *table, uint32_t *cursor);

/*
 * For carrying a table to another process. A table is no more than the ID of each of its slots,
 * where a free slot has the one that it will give out next. Restore them all, in order, into a new
 * table, each with its object or NULL.
 */
uint32_t id_table_slots(const struct id_table *table);
uint64_t id_table_slot_id(const struct id_table *table, uint32_t slot);
void id_table_restore_slot(struct id_table *table, uint64_t id, void *object);
