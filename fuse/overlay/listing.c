/* What the operator is told of open files. */
#include <inttypes.h>

#include "fuse/overlay/grants.h"
#include "fuse/overlay/learning.h"
#include "fuse/overlay/modes.h"
#include "fuse/overlay/policy.h"

/* From these on, the wrong mode has cost a noticeable time. */
#define WARNED_WAITS 100
#define WARNED_REQUESTS 10000

static void free_listed_file(void *file)
{
    g_free((char *)((struct overlay_file *)file)->path);
    g_free(file);
}

struct listing {
    GPtrArray *files;
    GHashTable *seen_nodes;
};

static void list_file(struct open_file *open, void *context)
{
    struct listing *listing = context;
    if (!g_hash_table_add(listing->seen_nodes, open->node))
        return;
    struct overlay_file file = {
        .path = node_path(open->node),
        .absorbing = open->node->mode == MODE_ABSORBING,
        .forwarded = modes_is_forwarded(open->node),
        .reason = open->node->reason,
        .held_bytes = absorber_held_bytes(open->absorber),
        .ring_writes = open->node->ring ? ring_writes(open->node->ring) : 0,
        .no_ring = grants_obstacle(open->node),
    };
    g_ptr_array_add(listing->files, g_memdup2(&file, sizeof file));
}

void overlay_list_files(struct overlay *overlay,
                        void (*visit)(const struct overlay_file *file, void *context),
                        void *context)
{
    /* A copy, so that a slow visitor holds up no open or close. */
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(free_listed_file);
    g_autoptr(GHashTable) seen_nodes = g_hash_table_new(NULL, NULL);
    open_files_visit(overlay->open_files, list_file, &(struct listing){files, seen_nodes});
    for (unsigned i = 0; i < files->len; i++)
        visit(files->pdata[i], context);
}

/* The open file that has lost the most time in one of the two modes. */
struct misjudged {
    char *path;
    struct tally tally;
};

struct search {
    const struct overlay *overlay;
    struct misjudged passing, absorbing;
};

static void consider_file(struct open_file *open, void *context)
{
    struct search *search = context;
    if (open->append_only || may_change_outside(search->overlay, open->node))
        return;
    struct tally tally = learning_tally(search->overlay->learning, open->node);
    bool absorbs = open->node->mode == MODE_ABSORBING;
    struct misjudged *worst = absorbs ? &search->absorbing : &search->passing;
    bool is_worse = absorbs
                        ? tally.requests >= WARNED_REQUESTS && tally.gain_us < worst->tally.gain_us
                        : tally.waits >= WARNED_WAITS && tally.gain_us > worst->tally.gain_us;
    if (!is_worse)
        return;
    g_free(worst->path);
    *worst = (struct misjudged){node_path(open->node), tally};
}

void overlay_warn_of_modes(struct overlay *overlay, GPtrArray *warnings)
{
    enum absorb_policy absorb = overlay->config.options->absorb;
    if (absorb == ABSORB_NEVER || absorb == ABSORB_ALWAYS)
        return;
    struct search search = {.overlay = overlay};
    open_files_visit(overlay->open_files, consider_file, &search);
    g_autofree char *passing = search.passing.path, *absorbing = search.absorbing.path;
    if (passing) {
        g_autofree char *glob = policy_glob_for(passing);
        g_ptr_array_add(warnings,
                        g_strdup_printf("%" PRIu64 " writes to %s have waited for a read: it will "
                                        "absorb once every program has closed it, or always with "
                                        "absorb=%s",
                                        search.passing.tally.waits, passing, glob));
    }
    if (absorbing)
        g_ptr_array_add(warnings,
                        g_strdup_printf("absorbing slows %s down, as few of its writes would wait: "
                                        "that ends once every program has closed it, unless "
                                        "absorb= names it",
                                        absorbing));
}
