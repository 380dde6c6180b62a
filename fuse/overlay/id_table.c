#include "fuse/overlay/id_table.h"

#include <assert.h>
#include <glib.h>
#include <stdatomic.h>

/*
 * Level n has the 2^n slots whose index has n as its highest bit. Levels are added and never moved,
 * which is why a reader needs no lock.
 */
#define LEVELS 32

/* A slot that has come to this generation is not used again, since its IDs would repeat. */
#define LAST_GENERATION UINT32_MAX

struct slot {
    _Atomic(void *) object; /* NULL while free */
    _Atomic uint32_t generation;
    uint32_t next_free;
};

struct id_table {
    _Atomic(struct slot *) levels[LEVELS];
    uint32_t last_index; /* there is no slot 0 */
    uint32_t first_free; /* the last to be freed, which is likely to be in the CPU's cache; or 0 */
};

static uint32_t index_of(uint64_t id)
{
    return (uint32_t)id;
}

static uint32_t generation_of(uint64_t id)
{
    return id >> 32;
}

static unsigned level_of(uint32_t index)
{
    return LEVELS - 1 - __builtin_clz(index);
}

/* NULL if the index's level has not been added. */
static struct slot *slot_at(const struct id_table *table, uint32_t index)
{
    unsigned level = level_of(index);
    struct slot *slots = table->levels[level];
    return slots ? &slots[index - (1U << level)] : NULL;
}

static uint64_t id_at(const struct id_table *table, uint32_t index)
{
    return (uint64_t)slot_at(table, index)->generation << 32 | index;
}

static uint32_t append_slot(struct id_table *table)
{
    /* The objects for this many would take hundreds of gigabytes. */
    assert(table->last_index < UINT32_MAX);
    uint32_t index = ++table->last_index;
    if (!slot_at(table, index))
        table->levels[level_of(index)] = g_new0(struct slot, index);
    return index;
}

static void offer_for_reuse(struct id_table *table, uint32_t index)
{
    struct slot *slot = slot_at(table, index);
    if (slot->generation == LAST_GENERATION)
        return;
    slot->next_free = table->first_free;
    table->first_free = index;
}

struct id_table *id_table_new(void)
{
    return g_new0(struct id_table, 1);
}

void id_table_free(struct id_table *table)
{
    for (unsigned level = 0; table && level < LEVELS; level++)
        g_free(table->levels[level]);
    g_free(table);
}

uint64_t id_table_add(struct id_table *table, void *object)
{
    assert(object);
    uint32_t index = table->first_free ?: append_slot(table);
    struct slot *slot = slot_at(table, index);
    table->first_free = slot->next_free;
    slot->object = object;
    return id_at(table, index);
}

void id_table_remove(struct id_table *table, uint64_t id)
{
    assert(id_table_get(table, id));
    struct slot *slot = slot_at(table, index_of(id));
    slot->object = NULL;
    slot->generation++;
    offer_for_reuse(table, index_of(id));
}

void *id_table_get(const struct id_table *table, uint64_t id)
{
    const struct slot *slot = index_of(id) ? slot_at(table, index_of(id)) : NULL;
    if (!slot)
        return NULL;
    /* In this order: whoever sees the slot's next object also sees its next generation. */
    void *object = slot->object;
    return slot->generation == generation_of(id) ? object : NULL;
}

void *id_table_next(const struct id_table *table, uint32_t *cursor)
{
    void *object = NULL;
    while (!object && *cursor < table->last_index)
        object = slot_at(table, ++*cursor)->object;
    return object;
}

uint32_t id_table_slots(const struct id_table *table)
{
    return table->last_index;
}

uint64_t id_table_slot_id(const struct id_table *table, uint32_t slot)
{
    assert(slot < table->last_index);
    return id_at(table, slot + 1);
}

void id_table_restore_slot(struct id_table *table, uint64_t id, void *object)
{
    uint32_t index = append_slot(table);
    assert(index == index_of(id));
    struct slot *slot = slot_at(table, index);
    slot->generation = generation_of(id);
    slot->object = object;
    if (!object)
        offer_for_reuse(table, index);
}
