#include "agent/probe/verdict.h"

#include "agent/probe/model.h"

const char *const verdict_blind_spots[] = {
    "Which bytes a store through mmap changes: its page counts as wholly dirty.",
    "Content: identical, copied or compressible bytes count as changed, though BASS sends less for "
    "them. The saving on metadata is assumed.",
    "Reads of a page just written, if another thread or a mapping makes them.",
    "What a cache would have held at the start: each block's first read counts as a miss, so a "
    "short watch understates its saving.",
    NULL,
};

static void estimate_savings(const struct observation *observation, struct probe_verdict *verdict)
{
    const struct probe_totals *totals = &observation->totals;
    struct page_counts pages = totals->partial;
    counters_add(&pages, &observation->pending_partial, sizeof pages);
    struct partial_pages all = pages.fetched;
    counters_add(&all, &pages.other, sizeof all);

    uint64_t data_bytes = totals->data_written_bytes + observation->pending_whole_bytes +
                          observation->pending_partial.fetched.bytes +
                          observation->pending_partial.other.bytes;
    /* Pages dirtied through a mapping are not followed, but each will be written back. */
    data_bytes = MAX(data_bytes, totals->mapped_bytes);
    verdict->traffic_bytes = data_bytes + totals->metadata_written_bytes + totals->data_read_bytes +
                             totals->metadata_read_bytes;

    /* A page that the writer reads back is fetched with BASS too. */
    uint64_t cold_writes = totals->all.blocked_writes + totals->all.waits_avoided;
    double spared = share(less(cold_writes, totals->all.read_back), cold_writes);
    uint64_t spared_read_bytes = totals->avoidable_read_bytes * spared;
    verdict->spared_ns = totals->all.blocked_ns * spared;

    /* A held write goes out as its sectors, and a sector that it covers partly is read first. */
    uint64_t held_sectors = pages.fetched.dirty_sectors + pages.fetched.partial_sectors;
    uint64_t by_holding =
        less(spared_read_bytes + pages.fetched.bytes, held_sectors * PROBE_SECTOR_SIZE);
    uint64_t as_sectors = by_holding +
                          less(pages.other.bytes, pages.other.dirty_sectors * PROBE_SECTOR_SIZE) +
                          totals->metadata_written_bytes * METADATA_SAVED_AS_SECTORS;
    uint64_t as_bytes = spared_read_bytes +
                        less(all.bytes, all.dirty_bytes + all.pages * RECORD_BYTES) +
                        totals->metadata_written_bytes * METADATA_SAVED_AS_BYTES;
    uint64_t rewritten =
        MIN(totals->rewritten_bytes + totals->mapped_bytes, less(data_bytes, all.bytes));

    verdict->savings[SETUP_MAILBOX] =
        (struct saving){as_bytes, as_bytes + rewritten * REWRITES_SAVED_AS_BYTES};
    verdict->savings[SETUP_STOCK_TARGET] =
        (struct saving){as_sectors, as_sectors + rewritten * REWRITES_SAVED_AS_SECTORS};
    verdict->savings[SETUP_DIRECTORY] = (struct saving){by_holding, by_holding};
}

static bool saving_matters(const struct probe_verdict *verdict, uint64_t bytes)
{
    return bytes >= LEAST_SAVED_BYTES && share(bytes, verdict->traffic_bytes) >= LEAST_SAVED_SHARE;
}

/* The first that fits. Sets `helps` to match. */
static const char *find_reason(const struct observation *observation, struct probe_verdict *verdict)
{
    const struct saving *best = &verdict->savings[SETUP_MAILBOX];
    const struct overlay_balance *balance = &verdict->advice.balance;
    bool has_lun = observation->kind != MOUNT_BASS_DIRECTORY;

    verdict->helps = ANSWER_YES;
    if (balance->spared_writes > balance->prefetched_reads)
        return "small writes need pages that are not cached, and with the overlay they do not "
               "wait for them.";
    if (balance->prefetched_reads)
        return "cold files are read page by page before they are updated, and the overlay "
               "fetches those pages together.";
    if (has_lun && syncs_matter(&observation->totals.all))
        return "programs wait for syncs, and with bass-target each takes one round trip.";
    if (verdict->advice.cache_bytes)
        return "programs read blocks that the page cache has dropped, and its read cache would "
               "still have them.";
    if (has_lun && saving_matters(verdict, best->bytes))
        return "it sends fewer bytes to an iSCSI target that runs bass-target. There is little "
               "waiting to remove.";

    verdict->helps = ANSWER_MAYBE;
    if (has_lun && saving_matters(verdict, best->bytes_at_best))
        return "pages are rewritten whole, and over iSCSI it sends only what changed in them.";

    verdict->helps = ANSWER_NO;
    if (verdict->traffic_bytes < LEAST_SAVED_BYTES)
        return "almost nothing was written. If that is unusual, probe again under load.";
    return "there is little waiting that it can remove, and little to save in traffic.";
}

void verdict_reach(const struct observation *observation, struct probe_verdict *verdict)
{
    static const char *const answers[][2] = {
        [ANSWER_NO] = {"will not help", "does not help"},
        [ANSWER_MAYBE] = {"may help", "may help"},
        [ANSWER_YES] = {"will help", "helps"},
    };
    *verdict = (struct probe_verdict){0};
    estimate_savings(observation, verdict);
    advise(observation, &verdict->advice);
    const char *reason = find_reason(observation, verdict);
    g_snprintf(verdict->summary, sizeof verdict->summary, "BASS %s here: %s",
               answers[verdict->helps][observation->kind != MOUNT_PLAIN], reason);
}
