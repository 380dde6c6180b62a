#include "cli/stats_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/format.h"
#include "common/stats.h"
#include "common/util.h"

#define RATES_FORMAT "%11s %11s %7s %11s %9s %11s %8s %7s %9s %8s %8s %10s\n"

static struct short_text format_count(uint64_t count)
{
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%" PRIu64, count);
    return result;
}

static struct short_text format_share(uint64_t part, uint64_t whole)
{
    struct short_text result = {"-"};
    if (whole)
        snprintf(result.text, sizeof result.text, "%.1f%%", 100.0 * (double)part / (double)whole);
    return result;
}

static void print_row(const char *name, struct short_text value, const char *help)
{
    printf("  %-20s %12s  %s\n", name, value.text, help);
}

static void print_member(json_object *stats, const char *key, const char *help)
{
    uint64_t value = json_get_number(stats, key);
    print_row(key, g_str_has_suffix(key, "_bytes") ? format_bytes(value) : format_count(value),
              help);
}

static void print_latency(json_object *stats, const char *key)
{
    json_object *latency = json_object_object_get(stats, key);
    uint64_t count = json_get_number(latency, "count");
    if (count == 0) {
        print_row(key, (struct short_text){"-"}, "None yet");
        return;
    }
    g_autofree char *help =
        g_strdup_printf("Mean of %" PRIu64 "; half within %s, 99%% within %s", count,
                        format_duration(json_get_number(latency, "p50_us")).text,
                        format_duration(json_get_number(latency, "p99_us")).text);
    print_row(key, format_duration(json_get_number(latency, "total_us") / count), help);
}

static void print_classes(json_object *classes)
{
    if (!classes)
        return;
    printf("\n%-10s", "CLASS");
#define X(name, help) printf(" %13s", #name);
    CLASS_GAUGES(X)
    CLASS_COUNTERS(X)
#undef X
    json_object_object_foreach(classes, class_name, numbers)
    {
        printf("\n%-10s", class_name);
#define X(name, help) printf(" %13s", format_bytes(json_get_number(numbers, #name)).text);
        CLASS_GAUGES(X)
        CLASS_COUNTERS(X)
#undef X
    }
    putchar('\n');
}

/* An older bassd says nothing of rings. */
static void print_ring(json_object *file)
{
    const char *reason = json_get_text(file, "ring_reason");
    if (!*reason || strcmp(json_get_text(file, "mode"), "absorbing") != 0)
        return;
    printf("%25s%" PRIu64 " writes by ring", "", json_get_number(file, "ring_writes"));
    if (!json_object_get_boolean(json_object_object_get(file, "ring")))
        printf("; none now, as %s", reason);
    putchar('\n');
}

void print_open_files(json_object *stats)
{
    json_object *files = json_object_object_get(stats, "files");
    if (!files)
        return;
    printf("\n%-12s %10s  %s\n", "MODE", "HELD", "OPEN FILE (REASON)");
    for (size_t i = 0; i < json_count(files); i++) {
        json_object *file = json_object_array_get_idx(files, i);
        bool forwarded = json_object_get_boolean(json_object_object_get(file, "forwarded"));
        printf("%-12s %10s  ", forwarded ? "forwarded" : json_get_text(file, "mode"),
               format_bytes(json_get_number(file, "held_bytes")).text);
        print_text(json_get_text(file, "path"));
        printf(" (%s)\n", json_get_text(file, "reason"));
        print_ring(file);
    }
}

void print_stats_table(json_object *stats)
{
    print_text(json_get_text(stats, "mountpoint"));
    uint64_t written = json_get_number(stats, "written_bytes");
    uint64_t sent = json_get_number(stats, "sent_bytes");
    if (written)
        printf(": %s written, %s sent (%s)", format_bytes(written).text, format_bytes(sent).text,
               format_share(sent, written).text);
    puts("\nNow:");
#define X(name, help) print_member(stats, #name, help);
    STATS_GAUGES(X)
    print_row("oldest_held", format_age(stats, "oldest_held_seconds"),
              "The age of the oldest held write");
    print_row("oldest_command", format_age(stats, "oldest_command_seconds"),
              "The age of the oldest unanswered command");
    print_row("frozen", format_age(stats, "frozen_seconds"), "The age of the present freeze");
    print_row("thin_warning", format_age(stats, "thin_warning_seconds"),
              "The age of the last warning of the thin pool");
    puts("Since the mount:");
    STATS_COUNTERS(X)
#undef X
    print_latency(stats, "fsync_latency");
    print_latency(stats, "flush_latency");
    print_latency(stats, "read_latency");
    print_classes(json_object_object_get(stats, "classes"));
    print_open_files(stats);
}

static uint64_t increase(json_object *earlier, json_object *later, const char *key)
{
    uint64_t before = json_get_number(earlier, key), after = json_get_number(later, key);
    return after >= before ? after - before : after; /* mounted again in between */
}

static uint64_t per_second(uint64_t amount, uint64_t elapsed_us)
{
    return (uint64_t)((double)amount * US_PER_SECOND / (double)elapsed_us + 0.5);
}

void print_rates_heading(void)
{
    printf(RATES_FORMAT, "written/s", "sent/s", "share", "fetched/s", "avoided/s", "held", "age",
           "fsync/s", "mean", "hints/s", "refusals", "reconnects");
}

void print_rates(json_object *earlier, json_object *stats, uint64_t elapsed_us)
{
    uint64_t written = increase(earlier, stats, "written_bytes");
    uint64_t sent = increase(earlier, stats, "sent_bytes");
    json_object *syncs_before = json_object_object_get(earlier, "fsync_latency");
    json_object *syncs_now = json_object_object_get(stats, "fsync_latency");
    uint64_t syncs = increase(syncs_before, syncs_now, "count");
    struct short_text mean = {"-"};
    if (syncs)
        mean = format_duration(increase(syncs_before, syncs_now, "total_us") / syncs);

    printf(RATES_FORMAT, format_bytes(per_second(written, elapsed_us)).text,
           format_bytes(per_second(sent, elapsed_us)).text, format_share(sent, written).text,
           format_bytes(per_second(increase(earlier, stats, "fetched_bytes"), elapsed_us)).text,
           format_count(per_second(increase(earlier, stats, "waits_avoided"), elapsed_us)).text,
           format_bytes(json_get_number(stats, "held_bytes")).text,
           format_age(stats, "oldest_held_seconds").text,
           format_count(per_second(syncs, elapsed_us)).text, mean.text,
           format_count(per_second(increase(earlier, stats, "hint_hits"), elapsed_us)).text,
           format_count(increase(earlier, stats, "hint_refusals")).text,
           format_count(increase(earlier, stats, "reconnects")).text);
}
