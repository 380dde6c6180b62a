#include <json.h>
#include <stdio.h>

#include "agent/control/protocol.h"
#include "cli/probe_report.h"
#include "common/util.h"

static void add_count(json_object *object, const char *key, uint64_t value)
{
    json_object_object_add(object, key, json_object_new_uint64(value));
}

static void add_real(json_object *object, const char *key, double value)
{
    g_autofree char *text = g_strdup_printf("%.6f", value);
    json_object_object_add(object, key, json_object_new_double_s(value, text));
}

static void add_text(json_object *object, const char *key, const char *raw)
{
    json_object_object_add(object, key, json_text(raw));
}

static json_object *add_child(json_object *object, const char *key, json_object *child)
{
    json_object_object_add(object, key, child);
    return child;
}

static json_object *append_object(json_object *array)
{
    json_object *object = json_object_new_object();
    json_object_array_add(array, object);
    return object;
}

static void add_write_counts(json_object *object, const struct activity *counts)
{
    add_count(object, "writes", counts->writes);
    add_count(object, "written_bytes", counts->bytes);
    add_count(object, "partial_writes", counts->partial_writes);
    add_count(object, "blocked_writes", counts->blocked_writes);
    add_real(object, "blocked_seconds", counts->blocked_ns / 1e9);
}

static void add_waits(json_object *object, const struct activity *counts)
{
    add_count(object, "waits_avoided", counts->waits_avoided);
    add_count(object, "writes_read_back", counts->read_back);
    add_count(object, "mapped_writes", counts->mapped_writes);
    add_count(object, "cold_reads", counts->cold_reads);
    add_real(object, "cold_read_seconds", counts->cold_read_ns / 1e9);
    add_count(object, "syncs", counts->syncs);
    add_real(object, "sync_seconds", counts->sync_ns / 1e9);
    add_count(object, "fuse_requests", counts->fuse_requests);
    add_real(object, "fuse_seconds", counts->fuse_ns / 1e9);
}

/* Files have a `directory`, programs none. */
static void add_subjects(json_object *list, const GPtrArray *subjects, const char *directory)
{
    for (unsigned i = 0; i < MIN(subjects->len, PROBE_TOP_SUBJECTS); i++) {
        const struct subject *subject = subjects->pdata[i];
        json_object *entry = append_object(list);
        g_autofree char *path = directory ? g_build_filename(directory, subject->name, NULL) : NULL;
        add_text(entry, path ? "path" : "name", path ? path : subject->name);
        add_write_counts(entry, &subject->counts);
        add_waits(entry, &subject->counts);
    }
}

static void add_lists(json_object *object, const struct probe_report *report,
                      GPtrArray *(*choose)(const GPtrArray *subjects))
{
    g_autoptr(GPtrArray) files = choose(report->observation.files);
    g_autoptr(GPtrArray) programs = choose(report->observation.programs);
    add_subjects(add_child(object, "files", json_object_new_array()), files, report->mount.path);
    add_subjects(add_child(object, "programs", json_object_new_array()), programs, NULL);
}

/* The last bucket has no bound. */
static json_object *append_bucket(json_object *list, const char *key, uint64_t bound, bool last)
{
    json_object *bucket = append_object(list);
    json_object_object_add(bucket, key, last ? NULL : json_object_new_uint64(bound));
    return bucket;
}

static void add_histograms(json_object *root, const struct probe_totals *totals)
{
    json_object *list = add_child(root, "write_sizes", json_object_new_array());
    for (int i = 0; i < SIZE_BUCKETS; i++)
        add_count(append_bucket(list, "max_bytes", size_bucket_bytes(i), i == SIZE_BUCKETS - 1),
                  "writes", totals->sizes[i]);

    add_count(root, "pages_written_back", pages_written_back(totals));
    add_real(root, "mean_dirty_share", mean_dirty_share(totals));
    list = add_child(root, "dirty_shares", json_object_new_array());
    for (int i = 0; i < DIRTY_BUCKETS; i++)
        add_count(append_bucket(list, "max_eighths", i + 1, i == DIRTY_BUCKETS - 1), "pages",
                  totals->dirty_shares[i]);

    list = add_child(root, "lifetimes", json_object_new_array());
    for (int i = 0; i < LIFETIME_BUCKETS; i++) {
        json_object *bucket =
            append_bucket(list, "max_ms", lifetime_bucket_ms(i), i == LIFETIME_BUCKETS - 1);
        add_count(bucket, "overwritten_bytes", totals->overwritten_bytes[i]);
        add_count(bucket, "deleted_bytes", totals->deleted_bytes[i]);
    }
}

static void add_traffic(json_object *device, const struct probe_totals *totals)
{
    add_count(device, "data_read_bytes", totals->data_read_bytes);
    add_count(device, "data_written_bytes", totals->data_written_bytes);
    add_count(device, "metadata_read_bytes", totals->metadata_read_bytes);
    add_count(device, "metadata_written_bytes", totals->metadata_written_bytes);
}

static void add_caches(json_object *object, const struct observation *observation)
{
    const struct cache_results *caches = &observation->caches;
    add_count(object, "reads", caches->reads);
    add_count(object, "read_bytes", caches->read_bytes);
    json_object *list = add_child(object, "sizes", json_object_new_array());
    for (unsigned i = 0; i < caches->count; i++) {
        const struct cache_result *cache = &caches->sizes[i];
        json_object *entry = append_object(list);
        add_count(entry, "size_bytes", cache->size_bytes);
        add_child(entry, "asked", json_object_new_boolean(cache->is_asked));
        add_count(entry, "saved_reads", cache->hits);
        add_count(entry, "saved_bytes", cache->hit_bytes);
        add_real(entry, "saved_seconds", cache_saved_ns(observation, cache->hits) / 1e9);
    }
}

static void add_balance(json_object *object, const struct overlay_balance *balance)
{
    add_count(object, "spared_writes", balance->spared_writes);
    add_count(object, "prefetched_reads", balance->prefetched_reads);
    add_count(object, "fuse_requests", balance->fuse_requests);
}

static void add_run_advice(json_object *object, const struct run_advice *advice)
{
    add_text(object, "run_advice", advice->count ? RUN_SENTENCE : "");
    json_object *list = add_child(object, "run_programs", json_object_new_array());
    for (unsigned i = 0; i < advice->count; i++) {
        const struct run_program *program = &advice->programs[i];
        json_object *entry = append_object(list);
        add_text(entry, "name", program->name);
        json_object *reasons = add_child(entry, "reasons", json_object_new_array());
        if (program->gains_from_ring)
            json_object_array_add(reasons, json_object_new_string("ring"));
        if (program->gains_from_syncs)
            json_object_array_add(reasons, json_object_new_string("syncs"));
        add_count(entry, "ring_writes", program->counts.ring_writes);
        add_count(entry, "ring_reads", program->counts.ring_reads);
        add_count(entry, "overlapping_syncs", program->counts.overlapping_syncs);
    }
}

static void add_verdict(json_object *object, const struct probe_report *report)
{
    static const char *const answers[] = {
        [ANSWER_NO] = "no", [ANSWER_MAYBE] = "maybe", [ANSWER_YES] = "yes"};
    static const char *const sources[] = {[SETUP_MAILBOX] = "mailbox",
                                          [SETUP_STOCK_TARGET] = "stock_target",
                                          [SETUP_DIRECTORY] = "directory"};
    const struct probe_verdict *verdict = &report->verdict;
    add_text(object, "helps", answers[verdict->helps]);
    add_text(object, "summary", verdict->summary);
    add_text(object, "options", verdict->advice.options);
    add_text(object, "options_reason", verdict->advice.reason);
    add_count(object, "cache_size_bytes", verdict->advice.cache_bytes);
    add_text(object, "cache_advice", verdict->advice.cache_sentence);
    add_run_advice(object, &verdict->advice.run);
    add_real(object, "round_trip_seconds", verdict->advice.round_trip_us / 1e6);
    add_balance(add_child(object, "advised_overlay", json_object_new_object()),
                &verdict->advice.balance);
    add_balance(add_child(object, "whole_overlay", json_object_new_object()),
                &verdict->advice.whole_balance);
    add_count(object, "traffic_bytes", verdict->traffic_bytes);

    json_object *savings = add_child(object, "savings", json_object_new_object());
    for (int kind = 0; kind < SETUPS; kind++) {
        json_object *saving = add_child(savings, sources[kind], json_object_new_object());
        add_real(saving, "blocked_seconds", verdict->spared_ns / 1e9);
        add_count(saving, "bytes", verdict->savings[kind].bytes);
        add_count(saving, "bytes_at_best", verdict->savings[kind].bytes_at_best);
    }

    json_object *unseen = add_child(object, "cannot_see", json_object_new_array());
    for (const char *const *spot = verdict_blind_spots; *spot; spot++)
        json_object_array_add(unseen, json_object_new_string(*spot));
}

void probe_print_json(const struct probe_report *report)
{
    const struct observation *observation = &report->observation;
    const struct probe_totals *totals = &observation->totals;
    double seconds = (double)observation->duration_us / US_PER_SECOND;

    json_object *root = json_object_new_object();
    add_text(root, "mountpoint", report->mount.path);
    add_text(root, "fs_type", report->mount.type);
    add_child(root, "is_bass", json_object_new_boolean(observation->kind != MOUNT_PLAIN));
    add_real(root, "duration_seconds", seconds);
    add_child(root, "interrupted", json_object_new_boolean(report->interrupted));
    add_write_counts(root, &totals->all);
    add_count(root, "direct_writes", totals->direct_writes);
    add_waits(root, &totals->all);
    add_child(root, "misses_fuse", json_object_new_boolean(observation->misses_fuse));
    add_count(root, "serial_reads", totals->all.serial_reads);
    add_count(root, "opens", totals->all.opens);
    add_count(root, "creates", totals->all.creates);
    add_count(root, "removes", totals->all.removes);
    add_real(root, "syncs_per_second", share(totals->all.syncs, seconds));
    add_traffic(add_child(root, "device", json_object_new_object()), totals);
    add_caches(add_child(root, "cache", json_object_new_object()), observation);
    add_histograms(root, totals);
    add_lists(root, report, subjects_that_wrote);
    add_lists(add_child(root, "waits", json_object_new_object()), report, subjects_that_waited);
    add_count(root, "dropped_events", totals->dropped_events);
    add_count(root, "dropped_pages", totals->dropped_pages);
    add_count(root, "unlisted_writes", totals->unlisted_writes);
    add_verdict(add_child(root, "verdict", json_object_new_object()), report);

    puts(json_object_to_json_string_ext(root, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED |
                                                  JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(root);
}
