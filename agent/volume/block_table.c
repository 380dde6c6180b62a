#include "agent/volume/block_table.h"

#include <assert.h>
#include <glib.h>
#include <sys/mman.h>

#include "agent/volume/retention.h"

/* Ages are in ticks. A tick passes when a 64th of the slots could have changed hands. */
#define TICKS_PER_TURNOVER 64

/* A new block is weighed as one of this age, which is when its set sees the next. */
#define NEWCOMER_TICKS ((double)TICKS_PER_TURNOVER / BLOCK_TABLE_WAYS)

struct table_entry {
    uint32_t tag; /* 1 + number / sets; 0 while the slot is free */
    uint16_t used_tick;
    uint8_t block_class;
    bool is_busy;
};

static_assert(sizeof(struct table_entry) == BLOCK_TABLE_BYTES_PER_SLOT, "memory is shared out so");

static bool has_divisor(uint32_t number)
{
    for (uint32_t divisor = 2; divisor * divisor <= number; divisor++)
        if (number % divisor == 0)
            return true;
    return false;
}

/* A prime number of sets, since a file system puts its metadata at powers of two. */
void block_table_init(struct block_table *table, uint64_t max_slots, size_t value_size)
{
    uint32_t sets = MIN(max_slots, NO_SLOT) / BLOCK_TABLE_WAYS;
    while (has_divisor(sets))
        sets--;
    uint32_t slots = sets * BLOCK_TABLE_WAYS;
    size_t size = slots * (sizeof(struct table_entry) + value_size);
    struct table_entry *entries = mmap(NULL, size, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *table = (struct block_table){0};
    if (entries != MAP_FAILED)
        *table = (struct block_table){entries, entries + slots, size, sets, .slots = slots};
}

void block_table_clear(struct block_table *table)
{
    if (table->slots > 0)
        munmap(table->entries, table->mapped_bytes);
}

uint64_t block_table_count(const struct block_table *table)
{
    uint64_t count = 0;
    for (enum block_class each = 0; each < CLASS_COUNT; each++)
        count += table->blocks[each];
    return count;
}

static struct table_entry *set_of(const struct block_table *table, uint64_t number)
{
    return &table->entries[number % table->sets * BLOCK_TABLE_WAYS];
}

/* The entries of a set lie together, and so do the slots of a way. */
static struct table_entry *entry_at(const struct block_table *table, uint32_t slot)
{
    return set_of(table, slot) + slot / table->sets;
}

static uint32_t slot_of(const struct block_table *table, uint64_t number, uint32_t way)
{
    return way * table->sets + number % table->sets;
}

static uint64_t tag_of(const struct block_table *table, uint64_t number)
{
    return 1 + number / table->sets;
}

static uint16_t tick(const struct block_table *table)
{
    return table->offers * TICKS_PER_TURNOVER / table->slots;
}

uint32_t block_table_find(const struct block_table *table, uint64_t number)
{
    if (table->sets == 0)
        return NO_SLOT;
    const struct table_entry *set = set_of(table, number);
    uint64_t tag = tag_of(table, number);
    for (uint32_t way = 0; way < BLOCK_TABLE_WAYS; way++)
        if (set[way].tag == tag)
            return slot_of(table, number, way);
    return NO_SLOT;
}

bool block_table_number(const struct block_table *table, uint32_t slot, uint64_t *number)
{
    uint64_t tag = entry_at(table, slot)->tag;
    if (tag)
        *number = (tag - 1) * table->sets + slot % table->sets;
    return tag;
}

static void vacate(struct block_table *table, struct table_entry *entry)
{
    if (!entry->tag)
        return;
    table->blocks[entry->block_class]--;
    entry->tag = 0;
}

/* BLOCK_TABLE_WAYS if there is none. */
static uint32_t choose_way(const struct table_entry *set, uint16_t now, enum block_class newcomer)
{
    uint32_t chosen = BLOCK_TABLE_WAYS;
    double stalest = NEWCOMER_TICKS / retention_of(newcomer);
    for (uint32_t way = 0; way < BLOCK_TABLE_WAYS; way++) {
        if (set[way].is_busy)
            continue;
        if (!set[way].tag)
            return way;
        uint16_t age = now - set[way].used_tick;
        double staleness = (age + 1) / retention_of(set[way].block_class);
        if (staleness > stalest) {
            stalest = staleness;
            chosen = way;
        }
    }
    return chosen;
}

uint32_t block_table_add(struct block_table *table, uint64_t number, enum block_class block_class)
{
    if (table->sets == 0 || tag_of(table, number) > UINT32_MAX)
        return NO_SLOT;
    table->offers++;
    struct table_entry *set = set_of(table, number);
    uint32_t way = choose_way(set, tick(table), block_class);
    if (way == BLOCK_TABLE_WAYS)
        return NO_SLOT;
    vacate(table, &set[way]);
    set[way] = (struct table_entry){tag_of(table, number), tick(table), block_class, false};
    table->blocks[block_class]++;
    return slot_of(table, number, way);
}

enum block_class block_table_class(const struct block_table *table, uint32_t slot)
{
    return entry_at(table, slot)->block_class;
}

void block_table_use(struct block_table *table, uint32_t slot, enum block_class block_class)
{
    struct table_entry *entry = entry_at(table, slot);
    table->blocks[entry->block_class]--;
    table->blocks[block_class]++;
    entry->block_class = block_class;
    entry->used_tick = tick(table);
}

void block_table_set_busy(struct block_table *table, uint32_t slot, bool is_busy)
{
    entry_at(table, slot)->is_busy = is_busy;
}

bool block_table_is_busy(const struct block_table *table, uint32_t slot)
{
    return entry_at(table, slot)->is_busy;
}

/* No set is looked at twice, however long the range is. */
void block_table_remove(struct block_table *table, uint64_t first, uint64_t last)
{
    if (block_table_count(table) == 0)
        return;
    for (uint64_t number = first; number <= last && number - first < table->sets; number++) {
        struct table_entry *set = set_of(table, number);
        uint64_t lowest = tag_of(table, number), highest = lowest + (last - number) / table->sets;
        for (uint32_t way = 0; way < BLOCK_TABLE_WAYS; way++)
            if (lowest <= set[way].tag && set[way].tag <= highest)
                vacate(table, &set[way]);
    }
}
