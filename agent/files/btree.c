#include "agent/files/btree.h"

#include <assert.h>
#include <glib.h>
#include <stdbool.h>
#include <string.h>

/* Wider nodes are no faster, and each dirty file has at least one. */
#define SLOTS 16

/* Neighbours that have no more than this between them are joined, which bounds the waste. */
#define JOIN_AT (SLOTS * 3 / 4)

/* A node, which is never empty. In a branch, each value is a child, under its greatest key. */
struct btree {
    unsigned count;
    bool is_leaf;
    uint64_t keys[SLOTS]; /* ascending */
    void *values[SLOTS];
};

static struct btree *node_new(bool is_leaf)
{
    struct btree *node = g_new(struct btree, 1);
    node->count = 0;
    node->is_leaf = is_leaf;
    return node;
}

static uint64_t greatest_key(const struct btree *node)
{
    return node->keys[node->count - 1];
}

/* `count` if there is none. */
static unsigned slot_above(const struct btree *node, uint64_t key)
{
    unsigned slot = 0;
    while (slot < node->count && node->keys[slot] <= key)
        slot++;
    return slot;
}

/* Moves the slots of `from`, starting at `first`, into `to`, which then ends with them. */
static void move_tail(struct btree *to, unsigned place, struct btree *from, unsigned first)
{
    unsigned count = from->count - first;
    assert(place + count <= SLOTS);
    memmove(to->keys + place, from->keys + first, count * sizeof *to->keys);
    memmove(to->values + place, from->values + first, count * sizeof *to->values);
    from->count = first;
    to->count = place + count;
}

static void add_slot(struct btree *node, unsigned slot, uint64_t key, void *value)
{
    move_tail(node, slot + 1, node, slot);
    node->keys[slot] = key;
    node->values[slot] = value;
}

static void remove_slot(struct btree *node, unsigned slot)
{
    move_tail(node, slot, node, slot + 1);
}

static void split_child(struct btree *branch, unsigned slot)
{
    struct btree *left = branch->values[slot], *right = node_new(left->is_leaf);
    move_tail(right, 0, left, SLOTS / 2);
    branch->keys[slot] = greatest_key(left);
    add_slot(branch, slot + 1, greatest_key(right), right);
}

/* Full nodes are split on the way down, so that each parent has room for one more. */
void btree_insert(struct btree **tree, uint64_t key, void *value)
{
    struct btree *node = *tree ?: node_new(true);
    if (node->count == SLOTS) {
        node = node_new(false);
        add_slot(node, 0, greatest_key(*tree), *tree);
    }
    *tree = node;

    while (!node->is_leaf) {
        unsigned slot = MIN(slot_above(node, key), node->count - 1);
        const struct btree *child = node->values[slot];
        if (child->count == SLOTS) {
            split_child(node, slot);
            slot += key > node->keys[slot];
        }
        node->keys[slot] = MAX(node->keys[slot], key);
        node = node->values[slot];
    }
    add_slot(node, slot_above(node, key), key, value);
}

void *btree_above(const struct btree *tree, uint64_t key, uint64_t limit)
{
    if (!tree || greatest_key(tree) <= key)
        return NULL;
    while (!tree->is_leaf)
        tree = tree->values[slot_above(tree, key)];
    unsigned slot = slot_above(tree, key);
    return tree->keys[slot] <= limit ? tree->values[slot] : NULL;
}

/* Has the child at `slot` take in the next one, if both are small. */
static void join_children(struct btree *branch, unsigned slot)
{
    if (slot + 1 >= branch->count)
        return;
    struct btree *left = branch->values[slot], *right = branch->values[slot + 1];
    if (left->count + right->count > JOIN_AT)
        return;
    move_tail(left, left->count, right, 0);
    g_free(right);
    branch->keys[slot] = greatest_key(left);
    remove_slot(branch, slot + 1);
}

/* The node has a key above `key`. It may be left empty. */
static void *take_above(struct btree *node, uint64_t key)
{
    unsigned slot = slot_above(node, key);
    if (node->is_leaf) {
        void *value = node->values[slot];
        remove_slot(node, slot);
        return value;
    }

    struct btree *child = node->values[slot];
    void *value = take_above(child, key);
    if (child->count == 0) {
        g_free(child);
        remove_slot(node, slot);
    } else {
        node->keys[slot] = greatest_key(child);
        join_children(node, slot);
    }
    if (slot > 0)
        join_children(node, slot - 1);
    return value;
}

void *btree_take_above(struct btree **tree, uint64_t key)
{
    if (!*tree || greatest_key(*tree) <= key)
        return NULL;
    void *value = take_above(*tree, key);
    while (!(*tree)->is_leaf && (*tree)->count == 1) {
        g_autofree struct btree *old_root = *tree;
        *tree = old_root->values[0];
    }
    if ((*tree)->count == 0)
        g_free(g_steal_pointer(tree));
    return value;
}

uint64_t btree_memory(const struct btree *tree)
{
    if (!tree)
        return 0;
    uint64_t bytes = sizeof *tree;
    for (unsigned slot = 0; !tree->is_leaf && slot < tree->count; slot++)
        bytes += btree_memory(tree->values[slot]);
    return bytes;
}
