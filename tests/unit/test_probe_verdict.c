#include "tests/unit/unit.h"

#include <string.h>

#include "agent/probe/model.h"
#include "agent/probe/verdict.h"

/* One use of one cold file, as the probe counts it. */
static const struct activity mbox_append = {.opens = 1, .writes = 1, .blocked_writes = 1};
static const struct activity whisper_update = {.opens = 1,
                                               .writes = 3,
                                               .blocked_writes = 3,
                                               .read_back = 2,
                                               .cold_reads = 3,
                                               .serial_reads = 4};
static const struct activity rrd_update = {
    .opens = 1, .mapped_writes = 4, .cold_reads = 4, .serial_reads = 3};
static const struct activity commit = {.writes = 4, .cold_reads = 1, .syncs = 1};
static const struct activity small_file = {.opens = 1, .creates = 1, .writes = 1};
/* One write to a file that stays open. */
static const struct activity cold_write = {.writes = 1, .blocked_writes = 1};

static int start_observing(void **state)
{
    struct observation *observation = g_new0(struct observation, 1);
    observation->duration_us = 60 * US_PER_SECOND;
    observation->subtree = g_strdup("");
    observation->files = subjects_new();
    observation->directories = subjects_new();
    observation->programs = subjects_new();
    observation->moves = moves_new();
    observation->preload_uses = preload_uses_new();
    *state = observation;
    return 0;
}

static int stop_observing(void **state)
{
    observation_clear(*state);
    g_free(*state);
    return 0;
}

/* With no path, it is in the totals only. */
static void see(struct observation *observation, const char *path, struct activity once, int times)
{
    struct activity counts = {0};
    while (times-- > 0)
        counters_add(&counts, &once, sizeof once);
    counters_add(&observation->totals.all, &counts, sizeof counts);
    if (!path)
        return;
    const char *slash = strrchr(path, '/');
    subjects_add(observation->files, g_strdup(path), &counts);
    subjects_add(observation->directories, g_strndup(path, slash ? slash + 1 - path : 0), &counts);
}

static void see_in_many(struct observation *observation, const char *parent, int directories)
{
    for (int i = 0; i < directories; i++) {
        g_autofree char *path = g_strdup_printf("%s/%d/inbox", parent, i);
        see(observation, path, mbox_append, 100);
    }
}

static struct probe_verdict verdict_on(const struct observation *observation)
{
    struct probe_verdict verdict;
    verdict_reach(observation, &verdict);
    return verdict;
}

#define assert_advice(observation, expected)                    \
    do {                                                        \
        struct probe_verdict reached = verdict_on(observation); \
        assert_true(reached.advice.is_mount);                   \
        assert_string_equal(reached.advice.options, expected);  \
    } while (0)

static void nothing_is_advised_for_an_idle_file_system(void **state)
{
    struct probe_verdict verdict = verdict_on(*state);
    assert_int_equal(verdict.helps, ANSWER_NO);
    assert_false(verdict.advice.is_mount);
    assert_string_equal(verdict.advice.options, "");
}

static void only_the_directories_that_gain_are_overlaid(void **state)
{
    see(*state, "db/data", commit, 500);
    see(*state, "build/a.o", small_file, 500);
    assert_advice(*state, "overlay=off");
    see(*state, "var/mail/alice", mbox_append, 100);
    see(*state, "var/cache/page", small_file, 100);
    see(*state, "graphite/load.wsp", whisper_update, 100);
    see(*state, "munin/load.rrd", rrd_update, 100);
    assert_advice(*state, "overlay=graphite:munin:var/mail");
    struct probe_verdict verdict = verdict_on(*state);
    assert_int_equal(verdict.advice.balance.spared_writes, 200);
    assert_int_equal(verdict.advice.balance.prefetched_reads, 700);
}

static void syncs_are_a_reason_for_bass_but_not_for_the_overlay(void **state)
{
    struct observation *observation = *state;
    see(observation, "db/data", commit, 500);
    assert_int_equal(verdict_on(observation).helps, ANSWER_YES);
    assert_advice(observation, "overlay=off");
    see(observation, "db/data", (struct activity){.cold_reads = 1}, 100000);
    assert_int_equal(verdict_on(observation).helps, ANSWER_NO);
}

static void writes_that_are_read_back_gain_nothing(void **state)
{
    struct observation *observation = *state;
    struct activity update = {.writes = 1, .blocked_writes = 1, .blocked_ns = 1000, .read_back = 1};
    see(observation, "table/rows", update, 1000);
    assert_advice(observation, "overlay=off");
    assert_int_equal(verdict_on(observation).helps, ANSWER_NO);
    assert_int_equal(verdict_on(observation).spared_ns, 0);
}

static void a_wait_that_the_overlay_avoided_counts_as_one_that_it_would(void **state)
{
    struct observation *observation = *state;
    observation->kind = MOUNT_BASS_LUN;
    see(observation, "mail/bob", (struct activity){.opens = 1, .writes = 1, .waits_avoided = 1},
        50);
    assert_advice(observation, "overlay=mail");
}

static void the_times_that_programs_saw_change_nothing(void **state)
{
    struct observation *observation = *state;
    see(observation, "mail/alice", mbox_append, 100);
    see(observation, "build/a.o", small_file, 1000);
    see(observation, "build/log", mbox_append, 20);
    struct probe_verdict idle = verdict_on(observation);

    uint64_t hour_ns = 3600 * US_PER_SECOND * 1000;
    struct activity delays = {
        .blocked_ns = hour_ns, .cold_read_ns = hour_ns, .sync_ns = hour_ns, .fuse_ns = hour_ns};
    see(observation, "build/log", delays, 1);
    observation->duration_us *= 100;
    assert_advice(observation, idle.advice.options);
    struct probe_verdict loaded = verdict_on(observation);
    assert_string_equal(loaded.summary, idle.summary);
}

static void a_longer_round_trip_pays_for_more_requests(void **state)
{
    struct observation *observation = *state;
    see(observation, "mail/alice", mbox_append, 100);
    see(observation, "mail/lock", small_file, 200);
    assert_advice(observation, "overlay=off");
    observation->totals.read_times[3] = LEAST_TIMED_READS - 1;
    assert_advice(observation, "overlay=off");
    observation->totals.read_times[3]++;
    assert_advice(observation, "overlay=mail");
}

static void neither_load_nor_a_few_early_wakings_change_the_round_trip(void **state)
{
    struct observation *observation = *state;
    observation->totals.read_times[3] = 100;
    assert_int_equal(round_trip_us(observation), 2000);
    observation->totals.read_times[0] = 5;
    assert_int_equal(round_trip_us(observation), 2000);
    observation->totals.read_times[READ_TIME_BUCKETS - 1] = 500;
    assert_int_equal(round_trip_us(observation), 2000);
}

static void rare_waits_are_worth_no_overlay(void **state)
{
    see(*state, "log/app", mbox_append, 20);
    assert_advice(*state, "overlay=log");
    see(*state, "db/data", commit, 10000);
    assert_advice(*state, "overlay=off");
}

static void many_directories_give_way_to_their_parent(void **state)
{
    see(*state, "build/a.o", small_file, 10000);
    see_in_many(*state, "few", 2);
    see_in_many(*state, "many", MANY_DIRECTORIES);
    assert_advice(*state, "overlay=few/0:few/1:many");
}

static void the_list_is_one_that_the_option_takes(void **state)
{
    see(*state, "home/a.o", small_file, 100000);
    see_in_many(*state, "home", 2 * MAX_DIRECTORIES);
    struct probe_verdict verdict = verdict_on(*state);
    g_auto(GStrv) directories = g_strsplit(verdict.advice.options, ":", -1);
    assert_int_equal(g_strv_length(directories), MAX_DIRECTORIES);

    g_autofree char *name = g_strnfill(250, 'a');
    g_autofree char *lock = g_strconcat(name, "/lock", NULL);
    see(*state, lock, small_file, 100000);
    see_in_many(*state, name, 8);
    verdict = verdict_on(*state);
    assert_in_range(strlen(verdict.advice.options) - strlen("overlay="), 1000, 1023);
}

static void waits_in_unlisted_directories_take_the_whole_overlay(void **state)
{
    see(*state, "mail/alice", mbox_append, 100);
    see(*state, NULL, mbox_append, 1000);
    assert_advice(*state, "");
}

static void no_edge_parts_the_ends_of_a_move(void **state)
{
    struct observation *observation = *state;
    see(observation, "spool/postfix/queue/a/letter", mbox_append, 100);
    moves_add(observation->moves, g_strdup("spool/postfix/queue/a/"), NULL);
    assert_advice(observation, "overlay=spool/postfix/queue");
    moves_add(observation->moves, g_strdup("spool/postfix/queue2/"),
              g_strdup("spool/postfix/queue/a/"));
    assert_advice(observation, "overlay=spool/postfix");
    moves_add(observation->moves, g_strdup("spool/postfix/queue/a/"), g_strdup("tmp/"));
    assert_advice(observation, "");
    see(observation, "tmp/a", small_file, 1000);
    assert_advice(observation, "overlay=off");
}

static void a_name_that_cannot_be_spelled_gives_way_to_its_parent(void **state)
{
    see(*state, "a/b:c/inbox", mbox_append, 100);
    see(*state, "d/e\n\xff/inbox", mbox_append, 100);
    see(*state, "f/g,ro/inbox", mbox_append, 100);
    assert_advice(*state, "overlay=a:d:f");
}

static void globs_cover_the_files_that_stay_open_and_wait(void **state)
{
    see(*state, "srv/db/a.MYI", cold_write, 300);
    see(*state, "srv/db/b.MYI", cold_write, 300);
    see(*state, "srv/mail/alice", cold_write, 200);
    see(*state, "srv/other/box", mbox_append, 500);
    see(*state, "srv/rare.log", cold_write, 50);
    assert_advice(*state, "overlay=srv,absorb=*.MYI:srv/mail/*");

    see(*state, "srv/a.one", cold_write, 200);
    see(*state, "srv/a.two", cold_write, 200);
    assert_advice(*state, "overlay=srv");
}

static void a_glob_is_never_a_keyword(void **state)
{
    see(*state, "never", cold_write, 100);
    assert_advice(*state, "absorb=never*");
}

static void a_directory_source_gains_nothing_from_syncs(void **state)
{
    struct observation *observation = *state;
    observation->kind = MOUNT_BASS_DIRECTORY;
    see(observation, "db/data", commit, 500);
    struct probe_verdict verdict = verdict_on(observation);
    assert_int_equal(verdict.helps, ANSWER_NO);
    assert_false(verdict.advice.is_mount);
}

static void no_more_is_saved_than_reached_the_device(void **state)
{
    struct observation *observation = *state;
    observation->totals.data_written_bytes = MIB;
    observation->totals.rewritten_bytes = 1000 * MIB;
    struct probe_verdict verdict = verdict_on(observation);
    assert_int_equal(verdict.helps, ANSWER_MAYBE);
    assert_in_range(verdict.savings[SETUP_MAILBOX].bytes_at_best, MIB / 2, MIB);
    assert_int_equal(verdict.savings[SETUP_DIRECTORY].bytes_at_best, 0);
}

static void a_saving_that_drowns_in_reads_is_no_reason(void **state)
{
    struct observation *observation = *state;
    observation->totals.metadata_written_bytes = MIB;
    assert_int_equal(verdict_on(observation).helps, ANSWER_YES);
    observation->totals.data_read_bytes = 100 * MIB;
    assert_int_equal(verdict_on(observation).helps, ANSWER_NO);
}

/* Of 1,000 reads, at 64 MiB and at each of the larger sizes. */
static void see_hits(struct observation *observation, const uint64_t hits[USUAL_CACHE_SIZES])
{
    struct cache_results *caches = &observation->caches;
    *caches = (struct cache_results){.reads = 1000, .count = USUAL_CACHE_SIZES};
    for (int i = 0; i < USUAL_CACHE_SIZES; i++)
        caches->sizes[i] = (struct cache_result){64 * MIB << 2 * i, .hits = hits[i]};
    see(observation, "db/data", (struct activity){.cold_reads = 1}, 1000);
}

static void the_smallest_cache_that_gets_most_hits_is_advised(void **state)
{
    see_hits(*state, (uint64_t[]){100, 400, 760, 800, 800, 800});
    struct probe_verdict verdict = verdict_on(*state);
    assert_int_equal(verdict.helps, ANSWER_YES);
    assert_int_equal(verdict.advice.cache_bytes, 1024 * MIB);
    assert_non_null(strstr(verdict.advice.cache_sentence, "cache-size=1G would serve 76%"));
    assert_null(strstr(verdict.advice.cache_sentence, "memory"));
    assert_advice(*state, "overlay=off");

    see_hits(*state, (uint64_t[]){0, 0, 0, 0, 100, 800});
    verdict = verdict_on(*state);
    assert_non_null(strstr(verdict.advice.cache_sentence, "memory"));
}

static void no_cache_is_advised_for_few_hits_or_over_a_directory(void **state)
{
    struct observation *observation = *state;
    see_hits(observation, (uint64_t[]){0, 0, 150, 150, 150, 150});
    assert_int_equal(verdict_on(observation).helps, ANSWER_NO);
    assert_int_equal(verdict_on(observation).advice.cache_bytes, 0);

    see_hits(observation, (uint64_t[]){800, 800, 800, 800, 800, 800});
    observation->kind = MOUNT_BASS_DIRECTORY;
    assert_int_equal(verdict_on(observation).helps, ANSWER_NO);
    assert_int_equal(verdict_on(observation).advice.cache_bytes, 0);
}

/* A program does `once` 1,000 times to a file. */
static void see_program(struct observation *observation, const char *name, const char *path,
                        struct activity once, struct preload_counts counts)
{
    see(observation, path, once, 1000);
    const struct subject *file = observation->files->pdata[observation->files->len - 1];
    subjects_add(observation->programs, g_strdup(name), &file->counts);
    preload_uses_add(observation->preload_uses, g_strdup(name), g_strdup(path), &counts);
}

static const struct preload_counts all_in_ring = {.ring_writes = 1000};
static const struct preload_counts all_overlap = {.overlapping_syncs = 1000};
static const struct activity synced_cold_write = {.writes = 1, .blocked_writes = 1, .syncs = 1};

/* Each program with its reasons, in order. */
static void assert_run_advice(const struct observation *observation, const char *expected)
{
    struct run_advice advice = verdict_on(observation).advice.run;
    g_autoptr(GString) text = g_string_new(NULL);
    for (unsigned i = 0; i < advice.count; i++)
        g_string_append_printf(text, "%s%s%s;", advice.programs[i].name,
                               advice.programs[i].gains_from_ring ? " ring" : "",
                               advice.programs[i].gains_from_syncs ? " syncs" : "");
    assert_string_equal(text->str, expected);
}

static void run_is_advised_for_each_program_with_its_reason(void **state)
{
    see_program(*state, "counter", "db/counts", cold_write, all_in_ring);
    see_program(*state, "logger", "db/log", synced_cold_write, all_overlap);
    assert_run_advice(*state, "logger syncs;counter ring;");
}

static void run_is_advised_only_under_the_advised_overlay(void **state)
{
    struct observation *observation = *state;
    g_free(observation->subtree);
    observation->subtree = g_strdup("srv/");
    see_program(observation, "logger", "db/log", commit, all_overlap);
    assert_advice(observation, "overlay=off");
    assert_run_advice(observation, "");
    see(observation, "mail/alice", mbox_append, 1000);
    assert_advice(observation, "overlay=srv/mail");
    assert_run_advice(observation, "");
    see(observation, "db/inbox", mbox_append, 10000);
    assert_run_advice(observation, "logger syncs;");
}

static void the_ring_needs_a_file_that_absorbs(void **state)
{
    see(*state, "db/inbox", mbox_append, 1000);
    see_program(*state, "cached", "db/a", (struct activity){.writes = 1}, all_in_ring);
    see_program(*state, "held", "db/b", (struct activity){.writes = 1, .waits_avoided = 1},
                all_in_ring);
    assert_run_advice(*state, "held ring;");
}

static void reads_cost_what_the_ring_saves(void **state)
{
    see_program(*state, "some", "db/a", cold_write,
                (struct preload_counts){1000, .ring_reads = 500});
    see_program(*state, "many", "db/b", cold_write,
                (struct preload_counts){1000, .ring_reads = 950});
    assert_run_advice(*state, "some ring;");
}

static void a_gain_that_drowns_in_round_trips_is_no_reason_for_run(void **state)
{
    see_program(*state, "alone", "db/a", synced_cold_write, all_in_ring);
    see_program(*state, "seldom", "db/b", synced_cold_write,
                (struct preload_counts){.overlapping_syncs = 100});
    assert_run_advice(*state, "");
}

static void a_few_calls_are_no_reason_for_run(void **state)
{
    see_program(*state, "brief", "db/a", cold_write, (struct preload_counts){.ring_writes = 240});
    assert_run_advice(*state, "");
}

static void the_programs_that_gain_most_from_run_are_listed(void **state)
{
    for (int i = 0; i <= MAX_RUN_PROGRAMS; i++) {
        char name[] = {'a' + i, 0};
        see_program(*state, name, name, cold_write,
                    (struct preload_counts){.ring_writes = 900 + i});
    }
    struct run_advice advice = verdict_on(*state).advice.run;
    assert_int_equal(advice.count, MAX_RUN_PROGRAMS);
    assert_string_equal(advice.programs[MAX_RUN_PROGRAMS - 1].name, "b");
}

#define OBSERVING(test) cmocka_unit_test_setup_teardown(test, start_observing, stop_observing)

int main(void)
{
    const struct CMUnitTest tests[] = {
        OBSERVING(nothing_is_advised_for_an_idle_file_system),
        OBSERVING(only_the_directories_that_gain_are_overlaid),
        OBSERVING(syncs_are_a_reason_for_bass_but_not_for_the_overlay),
        OBSERVING(writes_that_are_read_back_gain_nothing),
        OBSERVING(a_wait_that_the_overlay_avoided_counts_as_one_that_it_would),
        OBSERVING(the_times_that_programs_saw_change_nothing),
        OBSERVING(a_longer_round_trip_pays_for_more_requests),
        OBSERVING(neither_load_nor_a_few_early_wakings_change_the_round_trip),
        OBSERVING(rare_waits_are_worth_no_overlay),
        OBSERVING(many_directories_give_way_to_their_parent),
        OBSERVING(the_list_is_one_that_the_option_takes),
        OBSERVING(waits_in_unlisted_directories_take_the_whole_overlay),
        OBSERVING(no_edge_parts_the_ends_of_a_move),
        OBSERVING(a_name_that_cannot_be_spelled_gives_way_to_its_parent),
        OBSERVING(globs_cover_the_files_that_stay_open_and_wait),
        OBSERVING(a_glob_is_never_a_keyword),
        OBSERVING(a_directory_source_gains_nothing_from_syncs),
        OBSERVING(no_more_is_saved_than_reached_the_device),
        OBSERVING(a_saving_that_drowns_in_reads_is_no_reason),
        OBSERVING(the_smallest_cache_that_gets_most_hits_is_advised),
        OBSERVING(no_cache_is_advised_for_few_hits_or_over_a_directory),
        OBSERVING(run_is_advised_for_each_program_with_its_reason),
        OBSERVING(run_is_advised_only_under_the_advised_overlay),
        OBSERVING(the_ring_needs_a_file_that_absorbs),
        OBSERVING(reads_cost_what_the_ring_saves),
        OBSERVING(a_gain_that_drowns_in_round_trips_is_no_reason_for_run),
        OBSERVING(a_few_calls_are_no_reason_for_run),
        OBSERVING(the_programs_that_gain_most_from_run_are_listed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
