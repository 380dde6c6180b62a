#include "fuse/overlay/learning.h"

#include <stdatomic.h>

#include "agent/history/access_watch.h"
#include "agent/history/history_file.h"
#include "common/util.h"
#include "fuse/overlay/policy.h"

/* Over a directory, where we do not see the disk's reads, and before the first of them. */
#define ASSUMED_READ_US 500

struct learning {
    const struct options *options;
    struct stats *stats;
    struct access_watch *watch; /* with `history`, NULL without eBPF */
    struct history *history;
    bool prefetches;
    unsigned request_us; /* 0 where all other files are forwarded, which costs the same */
};

/* A regular file's, from its first open on. */
struct observation {
    struct learning *learning;
    struct history_key key;
    uint64_t file_pages;
    _Atomic(struct watched_file *) watched; /* while it is open, if there is room */
    _Atomic uint64_t requests;
    _Atomic uint64_t waits_noted; /* of those that its absorber has counted */
};

static struct access_watch *start_watch(const struct options *options, struct stats *stats,
                                        dev_t device)
{
    struct access_watch *watch = NULL;
    struct error why_not = {"bpf=off"};
    if (options->bpf)
        access_watch_start(device, &watch, &why_not);

    const char *no_learning = !watch                             ? why_not.text
                              : options->absorb == ABSORB_ALWAYS ? "absorb=always"
                              : options->absorb == ABSORB_NEVER  ? "absorb=never"
                                                                 : NULL;
    const char *no_prefetch = !options->prefetch ? "prefetch=off"
                              : !watch           ? why_not.text
                              : !access_watch_sees_reads(watch)
                                  ? "eBPF cannot see reads before Linux 6.12"
                                  : NULL;
    feature_set(&stats->features.learning, no_learning ? FEATURE_OFF : FEATURE_ON, "%s",
                no_learning ?: "files absorb where that has paid");
    feature_set(&stats->features.prefetch, no_prefetch ? FEATURE_OFF : FEATURE_ON, "%s",
                no_prefetch ?: "an open fetches the pages that were needed last time");
    return watch;
}

struct learning *learning_start(const struct options *options, struct stats *stats, int lower_fd)
{
    struct stat lower = {0};
    fstat(lower_fd, &lower);
    struct learning *learning = g_new(struct learning, 1);
    *learning = (struct learning){
        .options = options,
        .stats = stats,
        .watch = start_watch(options, stats, lower.st_dev),
    };
    if (!learning->watch)
        return learning;
    learning->prefetches = options->prefetch && access_watch_sees_reads(learning->watch);
    learning->history = history_new(options_history_bytes(options));
    history_file_load(learning->history, options);
    return learning;
}

void learning_note_passthrough(struct learning *learning)
{
    learning->request_us = POLICY_REQUEST_US;
}

void learning_save(struct learning *learning)
{
    if (learning->history)
        history_file_save(learning->history, learning->options);
}

void learning_stop(struct learning *learning)
{
    if (!learning)
        return;
    learning_save(learning);
    history_free(learning->history);
    access_watch_stop(learning->watch);
    g_free(learning);
}

void learning_check(const struct options *options, struct stats *stats)
{
    access_watch_stop(start_watch(options, stats, 0)); /* no device has this number */
}

struct history_key learning_key(struct node *node, uint64_t size, enum opening opening)
{
    uint64_t directory;
    g_autofree char *name = node_name(node, &directory);
    return history_key(directory, name, size, opening);
}

int32_t learning_gain_us(struct learning *learning, const struct history_key *key)
{
    return learning->history ? history_gain_us(learning->history, key) : 0;
}

static uint64_t mean_read_us(const struct latency *reads)
{
    uint64_t count = 0;
    for (int i = 0; i < LATENCY_BUCKETS; i++)
        count += atomic_load_explicit(&reads->buckets[i], memory_order_relaxed);
    return count > 0 ? reads->total_us / count : ASSUMED_READ_US;
}

struct tally learning_tally(const struct learning *learning, struct node *node)
{
    const struct observation *observation = node->observation;
    if (!observation)
        return (struct tally){0};
    const struct watched_file *watched = observation->watched;
    struct tally tally = {0};
    if (node->mode == MODE_ABSORBING) {
        tally.waits = absorber_waits_avoided(node->absorber) - observation->waits_noted;
        tally.requests = observation->requests;
    } else if (watched) {
        tally.waits = watched->blocked_writes;
        tally.requests = watched->writes;
    }
    tally.gain_us = -(int64_t)(tally.requests * learning->request_us);
    if (tally.waits > 0)
        tally.gain_us += (int64_t)(tally.waits * mean_read_us(&learning->stats->read_latency));
    return tally;
}

static void conclude(struct learning *learning, struct node *node)
{
    struct observation *observation = node->observation;
    struct tally tally = learning_tally(learning, node);
    if (tally.gain_us != 0)
        history_note_gain(learning->history, &observation->key, tally.gain_us);
    observation->requests = 0;
    if (node->mode == MODE_ABSORBING)
        observation->waits_noted += tally.waits;
    else
        stats_add(&learning->stats->blocked_writes, tally.waits);
}

void learning_note_open(struct learning *learning, struct node *node, const struct history_key *key,
                        const struct statx *status)
{
    if (!learning->history)
        return;
    if (!node->observation)
        node->observation = g_new0(struct observation, 1);
    struct observation *observation = node->observation;
    observation->learning = learning;
    if (key)
        observation->key = *key;
    observation->file_pages = round_up(status->stx_size, PATTERN_PAGE_SIZE) / PATTERN_PAGE_SIZE;
    observation->watched = access_watch_add(learning->watch, status->stx_ino);
}

void learning_note_close(struct learning *learning, struct node *node)
{
    struct observation *observation = node->observation;
    if (!observation)
        return;
    if (node->mode != MODE_ABSORBING || !absorber_is_busy(node->absorber))
        conclude(learning, node);

    struct watched_file *watched = atomic_exchange(&observation->watched, NULL);
    if (!watched)
        return;
    struct accesses accesses = {observation->file_pages, watched->needed, watched->mapped};
    access_watch_remove(watched);
    /* Outside of passthrough, the cache above us may have served everything. */
    bool has_seen_all = node->mode == MODE_PASSTHROUGH || accesses.needed.count > 0;
    if (learning->prefetches && accesses.file_pages > 0 && has_seen_all)
        history_note_accesses(learning->history, &observation->key, &accesses);
}

void learning_note_drained(struct node *node)
{
    if (node->observation && node->opens == 0 && node->mode == MODE_ABSORBING)
        conclude(node->observation->learning, node);
}

void learning_note_request(struct node *node)
{
    struct observation *observation = node->observation;
    if (observation)
        stats_add(&observation->requests, 1);
}

void learning_prefetch(struct learning *learning, struct node *node)
{
    const struct observation *observation = node->observation;
    /* Unwatched, it could not tell that its guesses go unused. */
    if (!learning->prefetches || !observation->watched || observation->file_pages == 0)
        return;
    struct accessed_spans guess =
        history_guess_pages(learning->history, &observation->key, observation->file_pages);
    for (uint32_t i = 0; i < guess.count; i++) {
        uint64_t first = guess.spans[i].first_page, pages = guess.spans[i].last_page - first + 1;
        absorber_prefetch(node->absorber, first * PATTERN_PAGE_SIZE, pages * PATTERN_PAGE_SIZE);
    }
    stats_add(&learning->stats->prefetches, guess.count > 0);
}
