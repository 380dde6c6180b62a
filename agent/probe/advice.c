#include "agent/probe/advice.h"

#include <inttypes.h>
#include <string.h>

#include "agent/config/keys.h"
#include "agent/probe/model.h"
#include "agent/probe/placement.h"

/* By extension, else by directory, else by name. What a shell or `-o` would misread becomes `*`. */
static char *glob_for(const char *path, bool is_whole)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    char *glob;
    if (dot && dot != name && g_ascii_isalpha(dot[1]))
        glob = g_strconcat("*", dot, NULL);
    else if (slash && is_whole)
        glob = g_strdup_printf("%.*s/*", (int)(slash - path), path);
    else
        glob = g_strconcat(name, "*", NULL); /* never a bare "auto" or "never" */
    return g_strcanon(glob, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "./_-+@=", '*');
}

/*
 * absorb=auto judges a file when it is opened, so only those that stay open need a glob. NULL
 * unless they matter, and a few globs cover nearly all of their waits.
 */
static char *find_globs(const struct observation *observation, const struct placement *placement)
{
    g_autoptr(GPtrArray) globs = subjects_new();
    uint64_t listed = 0;
    for (unsigned i = 0; i < observation->files->len; i++) {
        const struct subject *file = observation->files->pdata[i];
        uint64_t spared = overlay_balance_of(&file->counts).spared_writes;
        bool is_whole = !g_str_has_prefix(file->name, PARTIAL_PATH_PREFIX);
        g_autofree char *path = path_from_root(observation, file->name);
        /* A file's first open is not in its counts, if the file was not listed yet. */
        if (spared < (file->counts.opens + 1) * WAITS_PER_LONG_OPEN ||
            !placement_covers(placement, path))
            continue;
        subjects_add(globs, glob_for(path, is_whole), &(struct activity){.blocked_writes = spared});
        listed += spared;
    }
    if (listed < least_round_trips(&observation->totals.all))
        return NULL;
    subjects_rank(globs);

    g_autoptr(GString) list = g_string_new(NULL);
    uint64_t covered = 0;
    for (unsigned i = 0; i < MIN(globs->len, MAX_GLOBS); i++) {
        const struct subject *glob = globs->pdata[i];
        g_string_append_printf(list, "%s%s", i ? ":" : "", glob->name);
        covered += glob->counts.blocked_writes;
        if (share(covered, listed) >= GLOB_COVERAGE && list->len < MAX_GLOBS_BYTES)
            return g_strdup(list->str);
    }
    return NULL;
}

static void append(char *text, size_t size, const char *separator, const char *more)
{
    g_strlcat(text, *text ? separator : "", size);
    g_strlcat(text, more, size);
}

static void add_option(struct advice *advice, const char *name, const char *value)
{
    g_autofree char *option = g_strconcat(name, "=", value, NULL);
    append(advice->options, sizeof advice->options, ",", option);
}

static void add_reason(struct advice *advice, const char *sentences)
{
    append(advice->reason, sizeof advice->reason, " ", sentences);
}

static void advise_no_overlay(const struct observation *observation, struct advice *advice)
{
    const struct activity *all = &observation->totals.all;
    if (advice->whole_balance.fuse_requests < least_round_trips(all)) {
        advice->is_mount = false;
        add_reason(advice, "Too little happened to choose options by.");
    } else if (observation->kind == MOUNT_BASS_DIRECTORY) {
        advice->is_mount = false;
        add_reason(advice, "The overlay costs more than it saves, and over a directory it is all "
                           "that BASS has. Use the directory itself.");
    } else {
        add_option(advice, "overlay", "off");
        add_reason(advice, "The overlay would cost more than it saves, so this keeps the file "
                           "system's own speed.");
    }
}

static void advise_overlay(const struct observation *observation, const struct placement *placement,
                           struct advice *advice)
{
    g_autofree char *list = placement_list(placement);
    bool is_everything = !*(const char *)placement->directories->pdata[0];
    if (is_everything) {
        add_reason(advice, "No smaller set of directories gains as much, so all are overlaid.");
    } else if (observation->kind == MOUNT_BASS_DIRECTORY) {
        g_autofree char *sentence =
            g_strdup_printf("Only '%s' gains, so a smaller source would do.", list);
        add_reason(advice, sentence);
    } else {
        add_option(advice, "overlay", list);
        add_reason(advice, "Only there does the overlay save more than it costs. Renames and links "
                           "fail across the edge of an overlaid directory; the probe saw none.");
    }

    g_autofree char *globs = find_globs(observation, placement);
    if (globs) {
        add_option(advice, "absorb", globs);
        add_reason(advice, "The globs name files that stay open and wait, in case they are new or "
                           "cached when opened.");
    }
}

/* The smallest that does nearly as well as any. NULL if none is worth having. */
static const struct cache_result *choose_cache(const struct observation *observation)
{
    const struct cache_results *caches = &observation->caches;
    uint64_t most_hits = 0;
    for (unsigned i = 0; i < caches->count; i++)
        most_hits = MAX(most_hits, caches->sizes[i].hits);
    for (unsigned i = 0; i < caches->count; i++) {
        const struct cache_result *cache = &caches->sizes[i];
        if (cache->size_bytes >= SMALLEST_USUAL_CACHE_BYTES &&
            cache->hits >= most_hits * ENOUGH_HITS_SHARE && cache_matters(observation, cache->hits))
            return cache;
    }
    return NULL;
}

static bool fits_default_memory(uint64_t cache_bytes)
{
    struct options defaults;
    options_init(&defaults);
    defaults.source.kind = SOURCE_ISCSI;
    return cache_bytes <= options_largest_cache_size(&defaults);
}

static void advise_cache(const struct observation *observation, struct advice *advice)
{
    const struct cache_result *cache = choose_cache(observation);
    if (!cache || observation->kind == MOUNT_BASS_DIRECTORY) /* the cache is the volume's */
        return;
    advice->cache_bytes = round_up(cache->size_bytes, MIB);
    uint64_t mib = advice->cache_bytes / MIB;
    bool is_whole_gib = mib % 1024 == 0;
    g_snprintf(advice->cache_sentence, sizeof advice->cache_sentence,
               "With an iSCSI source, cache=DIR,cache-size=%" PRIu64 "%c would serve %.0f%% of the "
               "reads from a directory on a local disk.%s",
               is_whole_gib ? mib / 1024 : mib, is_whole_gib ? 'G' : 'M',
               100 * share(cache->hits, observation->caches.reads),
               fits_default_memory(advice->cache_bytes)
                   ? ""
                   : " Its index needs more than the default memory; the mount says how much.");
}

void advise(const struct observation *observation, struct advice *advice)
{
    struct placement placement = placement_choose(observation);
    *advice = (struct advice){
        .is_mount = true,
        .round_trip_us = round_trip_us(observation),
        .balance = placement.balance,
        .whole_balance = placement.whole_balance,
        .run = advise_run(observation, &placement),
    };
    if (placement.directories->len)
        advise_overlay(observation, &placement, advice);
    else
        advise_no_overlay(observation, advice);
    g_ptr_array_unref(placement.directories);
    advise_cache(observation, advice);
}
