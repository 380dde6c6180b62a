#include "agent/probe/verdict.h"

#include <string.h>

#include "common/util.h"

/* A typical record's offset, hash and one range, on the wire. */
#define RECORD_BYTES 18

/* Content is not visible, so these shares of it are assumed to be left out of deltas. */
#define METADATA_SAVED_AS_BYTES 0.85
#define METADATA_SAVED_AS_SECTORS 0.25
#define REWRITES_SAVED_AS_BYTES 0.9
#define REWRITES_SAVED_AS_SECTORS 0.5

/* Below these, the gain is not worth a new storage layer. */
#define LEAST_BLOCKED_WRITES 10
#define LEAST_BLOCKED_SHARE 0.01 /* of the writes, or of the time */
#define LEAST_SAVED_BYTES (256 * KIB)
#define LEAST_SAVED_SHARE 0.2

#define MAX_GLOBS 3
#define GLOB_COVERAGE 0.9 /* of the blocked writes */

const char *const verdict_blind_spots[] = {
    "Stores through mmap: their pages count as wholly dirty.",
    "Content: identical or compressible bytes count as changed, and the saving on metadata is "
    "assumed.",
    "Later reads: a page that is read soon after a write must still be fetched.",
    NULL,
};

static uint64_t less(uint64_t from, uint64_t amount)
{
    return from > amount ? from - amount : 0;
}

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
    verdict->traffic_bytes = data_bytes + totals->metadata_written_bytes + totals->data_read_bytes +
                             totals->metadata_read_bytes;

    /* A held write goes out as its sectors, and a sector that it covers partly is read first. */
    uint64_t held_sectors = pages.fetched.dirty_sectors + pages.fetched.partial_sectors;
    uint64_t by_holding =
        less(totals->avoidable_read_bytes + pages.fetched.bytes, held_sectors * PROBE_SECTOR_SIZE);
    uint64_t as_sectors = by_holding +
                          less(pages.other.bytes, pages.other.dirty_sectors * PROBE_SECTOR_SIZE) +
                          totals->metadata_written_bytes * METADATA_SAVED_AS_SECTORS;
    uint64_t as_bytes = totals->avoidable_read_bytes +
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

static bool waiting_matters(const struct observation *observation)
{
    const struct write_counts *all = &observation->totals.all;
    return all->blocked_writes >= LEAST_BLOCKED_WRITES &&
           (share(all->blocked_writes, all->writes) >= LEAST_BLOCKED_SHARE ||
            share(all->blocked_ns / 1e3, observation->duration_us) >= LEAST_BLOCKED_SHARE);
}

static bool saving_matters(const struct probe_verdict *verdict, uint64_t bytes)
{
    return bytes >= LEAST_SAVED_BYTES && share(bytes, verdict->traffic_bytes) >= LEAST_SAVED_SHARE;
}

/* By extension, else by directory, else by name. What a shell or `-o` would misread becomes `*`. */
static char *glob_for(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    const char *dot = strrchr(name, '.');
    char *glob;
    if (dot && dot != name && g_ascii_isalpha(dot[1]))
        glob = g_strconcat("*", dot, NULL);
    else if (slash && !g_str_has_prefix(path, PARTIAL_PATH_PREFIX))
        glob = g_strdup_printf("%.*s/*", (int)(slash - path), path);
    else
        glob = g_strconcat(name, "*", NULL); /* never a bare "auto" or "never" */
    return g_strcanon(glob, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "./_-+@=", '*');
}

/* False unless a few globs cover nearly all the blocked writes. */
static bool suggest_globs(const struct observation *observation, struct probe_verdict *verdict)
{
    g_autoptr(GPtrArray) globs = subjects_new();
    uint64_t listed = 0;
    for (unsigned i = 0; i < observation->files->len; i++) {
        const struct subject *file = observation->files->pdata[i];
        subjects_add(globs, glob_for(file->name), &file->counts);
        listed += file->counts.blocked_writes;
    }
    subjects_rank(globs);

    g_autoptr(GString) option = g_string_new("absorb");
    uint64_t covered = 0;
    for (unsigned i = 0; i < MIN(globs->len, MAX_GLOBS); i++) {
        const struct subject *glob = globs->pdata[i];
        g_string_append_printf(option, "%c%s", i ? ':' : '=', glob->name);
        covered += glob->counts.blocked_writes;
        if (share(covered, listed) >= GLOB_COVERAGE && option->len < sizeof verdict->options) {
            g_strlcpy(verdict->options, option->str, sizeof verdict->options);
            return true;
        }
    }
    return false;
}

static void suggest_options(const struct observation *observation, struct probe_verdict *verdict)
{
    if (verdict->helps == ANSWER_NO) {
        verdict->options_reason = "";
    } else if (!waiting_matters(observation)) {
        g_strlcpy(verdict->options, "overlay=off", sizeof verdict->options);
        verdict->options_reason = "Writes seldom wait, so this keeps the file system's own speed.";
    } else if (suggest_globs(observation, verdict)) {
        verdict->options_reason = "This absorbs the files that wait, even if opened while cached.";
    } else {
        verdict->options_reason = "Many kinds of file wait, so the default options fit.";
    }
}

void verdict_reach(const struct observation *observation, struct probe_verdict *verdict)
{
    *verdict = (struct probe_verdict){.helps = ANSWER_YES};
    estimate_savings(observation, verdict);
    const struct saving *best = &verdict->savings[SETUP_MAILBOX];

    if (waiting_matters(observation)) {
        verdict->summary = "BASS will help here: writes wait for reads, and with BASS they do not.";
    } else if (saving_matters(verdict, best->bytes)) {
        verdict->summary = "BASS will send fewer bytes to an iSCSI target that runs bass-target. "
                           "There is little waiting to remove.";
    } else if (saving_matters(verdict, best->bytes_at_best)) {
        verdict->helps = ANSWER_MAYBE;
        verdict->summary = "BASS may help here, over iSCSI: pages are rewritten whole, and it "
                           "sends only what changed in them.";
    } else {
        verdict->helps = ANSWER_NO;
        verdict->summary =
            verdict->traffic_bytes < LEAST_SAVED_BYTES
                ? "BASS will not help here: almost nothing was written. If that is unusual, probe "
                  "again under load."
                : "BASS will not help here: writes seldom wait for reads, and there is little to "
                  "save in traffic.";
    }
    suggest_options(observation, verdict);
}
