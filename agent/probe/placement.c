#include "agent/probe/placement.h"

#include <string.h>

#include "agent/config/directories.h"
#include "agent/probe/model.h"
#include "common/text.h"

struct node {
    char *path;
    struct node *parent;
    GPtrArray *children;
    struct overlay_balance balance; /* of the whole subtree */
    double gain_us;
    bool is_crossed; /* a rename or a link has one end in the subtree, and one outside */
};

struct tree {
    GHashTable *nodes; /* by path */
    double round_trip_us;
    uint64_t least_round_trips;
};

static void free_node(void *pointer)
{
    struct node *node = pointer;
    g_ptr_array_unref(node->children);
    g_free(node->path);
    g_free(node);
}

static void add_balance(struct overlay_balance *sum, const struct overlay_balance *more)
{
    counters_add(sum, more, sizeof *sum);
}

/* Adds to the directory and to each above it. Returns the root. */
static struct node *add_activity(struct tree *tree, const char *path,
                                 const struct activity *activity)
{
    struct overlay_balance balance = overlay_balance_of(activity);
    struct node *root = NULL, *parent = NULL;
    for (const char *end = path;; end++) {
        g_autofree char *prefix = g_strndup(path, end - path);
        struct node *node = g_hash_table_lookup(tree->nodes, prefix);
        if (!node) {
            node = g_new(struct node, 1);
            *node = (struct node){g_steal_pointer(&prefix), parent, .children = g_ptr_array_new()};
            g_hash_table_insert(tree->nodes, node->path, node);
            if (parent)
                g_ptr_array_add(parent->children, node);
        }
        add_balance(&node->balance, &balance);
        node->gain_us = overlay_gain_us(&node->balance, tree->round_trip_us);
        root = root ?: node;
        parent = node;
        end = strchr(end, '/');
        if (!end)
            return root;
    }
}

/* Only an overlay on everything covers what happened in no known directory. */
static struct node *grow_tree(struct tree *tree, const struct observation *observation)
{
    struct activity unplaced = observation->totals.all;
    for (unsigned i = 0; i < observation->directories->len; i++) {
        const struct subject *directory = observation->directories->pdata[i];
        if (g_str_has_prefix(directory->name, PARTIAL_PATH_PREFIX))
            continue;
        g_autofree char *path = g_strconcat(observation->subtree, directory->name, NULL);
        add_activity(tree, path, &directory->counts);
        __u64 *left = (__u64 *)&unplaced;
        for (size_t field = 0; field < sizeof unplaced / sizeof *left; field++)
            left[field] = less(left[field], ((const __u64 *)&directory->counts)[field]);
    }
    /* The rest of the file system around a source directory is not BASS's. */
    if (observation->kind == MOUNT_BASS_DIRECTORY)
        unplaced = (struct activity){0};
    return add_activity(tree, "", &unplaced);
}

/* An end that is unknown is taken to be a sibling of the other, as in a maildir. */
static void mark_crossed(const struct tree *tree, const char *subtree, const char *inside,
                         const char *outside)
{
    g_autofree char *path = g_strconcat(subtree, inside, NULL);
    g_autofree char *other = outside ? g_strconcat(subtree, outside, NULL) : NULL;
    struct node *node = g_hash_table_lookup(tree->nodes, path);
    for (; node && node->parent && !(other && g_str_has_prefix(other, node->path));
         node = other ? node->parent : NULL)
        node->is_crossed = true;
}

static void mark_moves(const struct tree *tree, const struct observation *observation)
{
    for (unsigned i = 0; i < observation->moves->len; i++) {
        const struct move *move = observation->moves->pdata[i];
        for (int end = 0; end < 2; end++)
            if (move->ends[end])
                mark_crossed(tree, observation->subtree, move->ends[end], move->ends[!end]);
    }
}

static bool names_only(const char *value, const char *directory)
{
    struct options options = {0};
    struct error ignored;
    return overlay_option_set(&options, value, &ignored) == 0 &&
           strcmp(options.overlay_directories, directory) == 0;
}

/* As overlay= takes it, in text that can be shown and pasted. NULL if there is no such way. */
static char *spell(const char *path)
{
    g_autofree char *directory = g_strndup(path, strlen(path) - 1);
    char shown[PATH_MAX];
    text_make_printable(shown, sizeof shown, directory);
    if (strcmp(shown, directory) != 0 || strpbrk(directory, ":\""))
        return NULL;
    if (names_only(directory, directory))
        return g_steal_pointer(&directory);
    g_autofree char *dotted = g_strconcat("./", directory, NULL);
    return names_only(dotted, directory) ? g_steal_pointer(&dotted) : NULL;
}

static bool is_candidate(const struct tree *tree, const struct node *node)
{
    if (node->is_crossed || node->gain_us <= 0 ||
        round_trips_saved(&node->balance) < tree->least_round_trips)
        return false;
    g_autofree char *spelling = *node->path ? spell(node->path) : NULL;
    return spelling || !*node->path;
}

/* Appends the best choice within the subtree, and returns its gain. A path's length bounds it. */
static double choose(const struct tree *tree, struct node *node, // NOLINT(misc-no-recursion)
                     GPtrArray *chosen)
{
    unsigned first = chosen->len;
    double below_us = 0;
    for (unsigned i = 0; i < node->children->len; i++)
        below_us += choose(tree, node->children->pdata[i], chosen);

    /* A wider overlay also slows what was idle this time, so it must be clearly better. */
    unsigned count = chosen->len - first;
    double needed_us = below_us;
    if (count >= MANY_DIRECTORIES)
        needed_us *= KEPT_SHARE;
    else if (count > 0)
        needed_us += tree->least_round_trips * tree->round_trip_us;
    if (node->gain_us < needed_us || !is_candidate(tree, node))
        return below_us;
    g_ptr_array_set_size(chosen, (int)first);
    g_ptr_array_add(chosen, node);
    return node->gain_us;
}

static int compare_gains(const void *left, const void *right)
{
    const struct node *a = *(struct node *const *)left, *b = *(struct node *const *)right;
    return a->gain_us == b->gain_us ? strcmp(a->path, b->path) : a->gain_us > b->gain_us ? -1 : 1;
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(*(char *const *)left, *(char *const *)right);
}

struct placement placement_choose(const struct observation *observation)
{
    g_autoptr(GHashTable) nodes = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, free_node);
    struct tree tree = {nodes, round_trip_us(observation),
                        least_round_trips(&observation->totals.all)};
    struct node *root = grow_tree(&tree, observation);
    mark_moves(&tree, observation);
    g_autoptr(GPtrArray) chosen = g_ptr_array_new();
    choose(&tree, root, chosen);
    g_ptr_array_sort(chosen, compare_gains);

    struct placement placement = {g_ptr_array_new_with_free_func(g_free),
                                  .whole_balance = root->balance};
    size_t room = sizeof(struct options){0}.overlay_directories;
    for (unsigned i = 0; i < chosen->len && placement.directories->len < MAX_DIRECTORIES; i++) {
        const struct node *node = chosen->pdata[i];
        if (strlen(node->path) > room)
            continue;
        room -= strlen(node->path);
        g_ptr_array_add(placement.directories, g_strdup(node->path));
        add_balance(&placement.balance, &node->balance);
    }
    g_ptr_array_sort(placement.directories, compare_paths);
    return placement;
}

bool placement_covers(const struct placement *placement, const char *path)
{
    for (unsigned i = 0; i < placement->directories->len; i++)
        if (g_str_has_prefix(path, placement->directories->pdata[i]))
            return true;
    return false;
}

char *placement_list(const struct placement *placement)
{
    GString *list = g_string_new(NULL);
    for (unsigned i = 0; i < placement->directories->len; i++) {
        const char *path = placement->directories->pdata[i];
        g_autofree char *spelling = *path ? spell(path) : g_strdup("on");
        g_string_append_printf(list, "%s%s", i ? ":" : "", spelling);
    }
    return g_string_free(list, false);
}
