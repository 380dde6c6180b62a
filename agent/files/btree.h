/*
 * An ordered map from numbers to pointers. Keys lie side by side, so a search among many thousands
 * touches far fewer cache lines than it would in a binary tree. NULL is an empty tree, and
 * the values are the caller's to free.
 */
#pragma once

#include <stdint.h>

struct btree;

/* The key must be new, and the value not NULL. */
void btree_insert(struct btree **tree, uint64_t key, void *value);

/* The value of the least key that is greater than `key`, if that is at most `limit`; or NULL. */
void *btree_above(const struct btree *tree, uint64_t key, uint64_t limit);

/* The same without a limit, and removes it. */
void *btree_take_above(struct btree **tree, uint64_t key);

/* In bytes. It visits every node. */
uint64_t btree_memory(const struct btree *tree);
