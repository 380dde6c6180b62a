#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/format.h"
#include "cli/probe_report.h"
#include "common/util.h"

#define BAR_WIDTH 36
#define LINE_WIDTH 78

struct bar {
    char label[32];
    uint64_t value;
};

/* Leaves out the empty bars at both ends. */
static void print_histogram(const struct bar *bars, int count, bool of_bytes)
{
    uint64_t sum = 0;
    int first = count, last = -1;
    for (int i = 0; i < count; i++) {
        sum += bars[i].value;
        if (bars[i].value) {
            first = MIN(first, i);
            last = i;
        }
    }
    if (!sum)
        puts("  none");
    for (int i = first; i <= last; i++) {
        double part = share(bars[i].value, sum);
        int length = MAX((int)(part * BAR_WIDTH + 0.5), bars[i].value != 0);
        g_autofree char *bar = g_strnfill(length, '#');
        g_autofree char *number = g_strdup_printf("%" PRIu64, bars[i].value);
        printf("  %-18s %11s %4.0f%%%s%s\n", bars[i].label,
               of_bytes ? format_bytes(bars[i].value).text : number, 100 * part, length ? "  " : "",
               bar);
    }
}

static void print_paragraph(const char *first_indent, const char *text)
{
    int indent = printf("%s", first_indent), column = indent;
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    for (char **word = words; *word; word++) {
        if (column > indent && column + 1 + strlen(*word) > LINE_WIDTH)
            column = printf("\n%*s", indent, "") - 1;
        column += printf("%s%s", column > indent ? " " : "", *word);
    }
    putchar('\n');
}

static void print_share(const char *label, uint64_t part, uint64_t whole)
{
    printf("%-20s %11" PRIu64 " %4.0f%%\n", label, part, 100 * share(part, whole));
}

static void print_totals(const struct observation *observation)
{
    const struct probe_totals *totals = &observation->totals;
    const struct activity *all = &totals->all;
    printf("\nWrites               %11llu        %s\n", all->writes, format_bytes(all->bytes).text);
    print_share("  partial", all->partial_writes, all->writes);
    printf("  blocked on a read  %11llu %4.0f%%  %s in all\n", all->blocked_writes,
           100 * share(all->blocked_writes, all->writes),
           format_duration(all->blocked_ns / 1000).text);
    if (observation->kind != MOUNT_PLAIN)
        print_share("  spared that wait", all->waits_avoided, all->writes);
    print_share("  then read back", all->read_back, all->writes);
    print_share("  direct", totals->direct_writes, all->writes);
    printf("Stores to mappings   %11llu\n", all->mapped_writes);
    printf("Cold reads           %11llu        %s in all\n", all->cold_reads,
           format_duration(all->cold_read_ns / 1000).text);
    printf("Syncs                %11llu        %s in all, %.1f a second\n", all->syncs,
           format_duration(all->sync_ns / 1000).text,
           share(all->syncs * US_PER_SECOND, observation->duration_us));
    if (all->fuse_requests)
        printf("FUSE requests        %11llu        %s in all\n", all->fuse_requests,
               format_duration(all->fuse_ns / 1000).text);
    printf("Files opened         %11llu        %llu created, %llu removed\n", all->opens,
           all->creates, all->removes);
}

static void print_sizes(const struct probe_totals *totals)
{
    struct bar bars[SIZE_BUCKETS];
    for (int i = 0; i < SIZE_BUCKETS; i++) {
        bool last = i == SIZE_BUCKETS - 1;
        snprintf(bars[i].label, sizeof bars[i].label, "%s %.20s", last ? "over" : "up to",
                 format_bytes(size_bucket_bytes(i - last)).text);
        bars[i].value = totals->sizes[i];
    }
    puts("\nWrite sizes");
    print_histogram(bars, SIZE_BUCKETS, false);
}

static void print_dirty_shares(const struct probe_totals *totals)
{
    struct bar bars[DIRTY_BUCKETS] = {
        [DIRTY_BUCKETS - 2].label = "nearly all",
        [DIRTY_BUCKETS - 1].label = "all",
    };
    for (int i = 0; i < DIRTY_BUCKETS; i++) {
        if (!bars[i].label[0])
            snprintf(bars[i].label, sizeof bars[i].label, "up to %d/8", i + 1);
        bars[i].value = totals->dirty_shares[i];
    }
    printf("\nPages written back, by how much of each was dirty");
    if (pages_written_back(totals))
        printf(" (%.1f%% on average)", 100 * mean_dirty_share(totals));
    putchar('\n');
    print_histogram(bars, DIRTY_BUCKETS, false);
}

static void print_lifetimes(const char *fate, const __u64 bytes[LIFETIME_BUCKETS])
{
    struct bar bars[LIFETIME_BUCKETS];
    for (int i = 0; i < LIFETIME_BUCKETS; i++) {
        bool last = i == LIFETIME_BUCKETS - 1;
        snprintf(bars[i].label, sizeof bars[i].label, "%s %g s", last ? "over" : "up to",
                 (double)lifetime_bucket_ms(i - last) / 1000);
        bars[i].value = bytes[i];
    }
    printf("\nWritten data that was then %s, by how long it lived\n", fate);
    print_histogram(bars, LIFETIME_BUCKETS, true);
}

static void print_traffic(const struct probe_totals *totals)
{
    printf("\n%-24s %11s %11s\n", "Device traffic", "read", "written");
    printf("  %-22s %11s %11s\n", "file data", format_bytes(totals->data_read_bytes).text,
           format_bytes(totals->data_written_bytes).text);
    printf("  %-22s %11s %11s\n", "metadata and journal",
           format_bytes(totals->metadata_read_bytes).text,
           format_bytes(totals->metadata_written_bytes).text);
}

static void end_heading(const char *kind, const GPtrArray *subjects)
{
    printf("  %s", kind);
    if (subjects->len > PROBE_TOP_SUBJECTS)
        printf(" (top %d of %u)", PROBE_TOP_SUBJECTS, subjects->len);
    putchar('\n');
}

static void end_row(const struct subject *subject)
{
    fputs("  ", stdout);
    print_text(*subject->name ? subject->name : "./");
    putchar('\n');
}

static void print_writers(const char *kind, const GPtrArray *all)
{
    g_autoptr(GPtrArray) subjects = subjects_that_wrote(all);
    if (!subjects->len)
        return;
    printf("\n%9s %9s %9s %9s %11s", "writes", "partial", "blocked", "waited", "written");
    end_heading(kind, subjects);
    for (unsigned i = 0; i < MIN(subjects->len, PROBE_TOP_SUBJECTS); i++) {
        const struct subject *subject = subjects->pdata[i];
        const struct activity *counts = &subject->counts;
        printf("%9llu %9llu %9llu %9s %11s", counts->writes, counts->partial_writes,
               counts->blocked_writes, format_duration(counts->blocked_ns / 1000).text,
               format_bytes(counts->bytes).text);
        end_row(subject);
    }
}

static void print_wait(uint64_t count, uint64_t waited_ns)
{
    printf(" %10s", count ? format_duration(waited_ns / 1000).text : "-");
}

static void print_waiters(const char *kind, const GPtrArray *all)
{
    g_autoptr(GPtrArray) subjects = subjects_that_waited(all);
    if (!subjects->len)
        return;
    printf("\nTime spent on\n%15s %10s %10s %10s", "blocked writes", "cold reads", "syncs", "FUSE");
    end_heading(kind, subjects);
    for (unsigned i = 0; i < MIN(subjects->len, PROBE_TOP_SUBJECTS); i++) {
        const struct subject *subject = subjects->pdata[i];
        const struct activity *counts = &subject->counts;
        fputs("    ", stdout);
        print_wait(counts->blocked_writes, counts->blocked_ns);
        print_wait(counts->cold_reads, counts->cold_read_ns);
        print_wait(counts->syncs, counts->sync_ns);
        print_wait(counts->fuse_requests, counts->fuse_ns);
        end_row(subject);
    }
}

static void print_limits(const struct observation *observation)
{
    const struct probe_totals *totals = &observation->totals;
    puts("\nWhat the probe cannot see");
    for (const char *const *spot = verdict_blind_spots; *spot; spot++)
        print_paragraph("  - ", *spot);
    if (observation->misses_fuse)
        print_paragraph("  - ", "FUSE requests, which take Linux 6.12. What the overlay reads and "
                                "syncs is listed under bassd. The advice does not depend on them.");
    printf("  Dropped: %llu events, %llu pages. In the totals only: %llu writes.\n",
           totals->dropped_events, totals->dropped_pages, totals->unlisted_writes);
}

static void print_savings(const struct probe_verdict *verdict)
{
    static const char *const sources[] = {
        [SETUP_MAILBOX] = "iSCSI with bass-target",
        [SETUP_STOCK_TARGET] = "iSCSI, stock target",
        [SETUP_DIRECTORY] = "directory on a disk",
    };
    printf("\n%-24s %11s   of %s of traffic\n", "BASS would save", "waiting",
           format_bytes(verdict->traffic_bytes).text);
    for (int kind = 0; kind < SETUPS; kind++) {
        const struct saving *saving = &verdict->savings[kind];
        double expected = 100 * share(saving->bytes, verdict->traffic_bytes);
        double at_best = 100 * share(saving->bytes_at_best, verdict->traffic_bytes);
        printf("  %-22s %11s %11s %4.0f%%", sources[kind],
               format_duration(verdict->spared_ns / 1000).text, format_bytes(saving->bytes).text,
               expected);
        if (at_best >= expected + 1)
            printf(", at best %.0f%%", at_best);
        putchar('\n');
    }
}

static void print_caches(const struct observation *observation)
{
    const struct cache_results *caches = &observation->caches;
    if (!caches->reads) {
        puts("\nA read cache would save nothing: the device was not read.");
        return;
    }
    printf("\n%-24s %11s   of %" PRIu64 " reads and %s\n", "A read cache would save", "waiting",
           caches->reads, format_bytes(caches->read_bytes).text);
    for (unsigned i = 0; i < caches->count; i++) {
        const struct cache_result *cache = &caches->sizes[i];
        printf("  %10s %-11s %11s %11" PRIu64 " %4.0f%% %11s %4.0f%%\n",
               format_bytes(cache->size_bytes).text, cache->is_asked ? "(as asked)" : "",
               format_duration(cache_saved_ns(observation, cache->hits) / 1000).text, cache->hits,
               100 * share(cache->hits, caches->reads), format_bytes(cache->hit_bytes).text,
               100 * share(cache->hit_bytes, caches->read_bytes));
    }
    if (observation->kind == MOUNT_BASS_DIRECTORY)
        puts("  That takes an iSCSI source: over a directory, BASS has no cache.");
}

static void print_balance(const char *label, const struct overlay_balance *balance)
{
    printf("  %-22s %14" PRIu64 " %16" PRIu64 " %14" PRIu64 "\n", label, balance->spared_writes,
           balance->prefetched_reads, balance->fuse_requests);
}

static void print_run_reason(const char *program, uint64_t calls, const char *reason)
{
    fputs("  ", stdout);
    print_text(program);
    printf(": %" PRIu64 " %s\n", calls, reason);
}

static void print_run_advice(const struct run_advice *advice)
{
    if (advice->count)
        print_paragraph("", RUN_SENTENCE);
    for (unsigned i = 0; i < advice->count; i++) {
        const struct run_program *program = &advice->programs[i];
        if (program->gains_from_ring)
            print_run_reason(program->name, program->counts.ring_writes,
                             "small overwrites would need no FUSE request");
        if (program->gains_from_syncs)
            print_run_reason(program->name, program->counts.overlapping_syncs,
                             "syncs could share a flush with others of their file");
    }
}

static void print_verdict(const struct probe_report *report)
{
    const struct advice *advice = &report->verdict.advice;
    printf("\n%-24s %14s %16s %14s\n", "An overlay, estimated", "spares writes", "prefetches reads",
           "adds requests");
    print_balance("on everything", &advice->whole_balance);
    print_balance("as advised", &advice->balance);
    printf("  Weighed at a round trip of %s.\n", format_duration(advice->round_trip_us).text);

    putchar('\n');
    print_paragraph("", report->verdict.summary);
    if (advice->is_mount) {
        g_autofree char *quoted = g_shell_quote(advice->options);
        printf("  bassctl mount SOURCE MOUNTPOINT%s%s\n", *advice->options ? " -o " : "",
               *advice->options ? quoted : "");
    }
    if (*advice->reason)
        print_paragraph("", advice->reason);
    print_run_advice(&advice->run);
    if (advice->cache_bytes)
        print_paragraph("", advice->cache_sentence);
}

void probe_print_text(const struct probe_report *report)
{
    const struct observation *observation = &report->observation;
    const struct probe_totals *totals = &observation->totals;
    print_text(report->mount.path);
    printf(" (%s%s), watched for %s\n", observation->kind == MOUNT_PLAIN ? "" : "BASS, ",
           report->mount.type, format_duration(observation->duration_us).text);

    print_totals(observation);
    print_sizes(totals);
    print_dirty_shares(totals);
    print_lifetimes("overwritten", totals->overwritten_bytes);
    print_lifetimes("deleted", totals->deleted_bytes);
    print_traffic(totals);
    print_writers("file", observation->files);
    print_writers("program", observation->programs);
    print_waiters("file", observation->files);
    print_waiters("program", observation->programs);
    print_limits(observation);
    if (observation->kind == MOUNT_PLAIN)
        print_savings(&report->verdict);
    print_caches(observation);
    print_verdict(report);
}
