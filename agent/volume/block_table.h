/*
 * An index of very many blocks, in 8 bytes each: it gives a block one of a fixed number of slots.
 * A block can have only the 16 slots of its set. Neighbours mostly get neighbouring slots.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/block_class.h"

#define BLOCK_TABLE_WAYS 16
#define BLOCK_TABLE_BYTES_PER_SLOT 8
#define NO_SLOT UINT32_MAX

struct block_table {
    struct table_entry *entries;
    void *values; /* the owner's: so many bytes for each slot, zero at first */
    size_t mapped_bytes;
    uint32_t sets, slots; /* may be 0 */
    uint64_t offers;      /* its clock */
    uint64_t blocks[CLASS_COUNT];
};

void block_table_init(struct block_table *table, uint64_t max_slots, size_t value_size);
void block_table_clear(struct block_table *table);

uint64_t block_table_count(const struct block_table *table);

uint32_t block_table_find(const struct block_table *table, uint64_t number);

/* False if the slot is free. */
bool block_table_number(const struct block_table *table, uint32_t slot, uint64_t *number);

/* For a block that has no slot. It displaces another, unless all in its set are worth more. */
uint32_t block_table_add(struct block_table *table, uint64_t number, enum block_class block_class);

enum block_class block_table_class(const struct block_table *table, uint32_t slot);
void block_table_use(struct block_table *table, uint32_t slot, enum block_class block_class);

/* A busy slot is not given out, even if its block has been removed. */
void block_table_set_busy(struct block_table *table, uint32_t slot, bool is_busy);
bool block_table_is_busy(const struct block_table *table, uint32_t slot);

void block_table_remove(struct block_table *table, uint64_t first, uint64_t last);
