#include "agent/control/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "common/util.h"

static const struct {
    const char *name;
    size_t offset;
} features[] = {
#define X(name) {#name, offsetof(struct stats, features.name)},
    STATS_FEATURES(X)
#undef X
};

static enum feature_state read_feature(const struct stats *stats, size_t index,
                                       char reason[FEATURE_REASON_SIZE])
{
    return feature_get((const void *)((const char *)stats + features[index].offset), reason);
}

static void add_number(json_object *object, const char *key, uint64_t value)
{
    json_object_object_add(object, key, json_object_new_uint64(value));
}

static json_object *report_identity(const struct record *record)
{
    json_object *object = json_object_new_object();
    json_object_object_add(object, "mountpoint", json_text(record->mountpoint));
    json_object_object_add(object, "source", json_text(record->source));
    return object;
}

static json_object *report_directories(const struct record *record)
{
    json_object *array = json_object_new_array();
    g_auto(GStrv) directories = g_strsplit(record->overlay_directories, ":", -1);
    for (char **directory = directories; *directory; directory++)
        json_object_array_add(array, json_text(*directory));
    return array;
}

json_object *report_status(const struct record *record, const char *state, const char *reason)
{
    json_object *status = report_identity(record), *pids = json_object_new_array();
    const struct process *processes[] = {&record->main, &record->volume};
    for (size_t i = 0; i < G_N_ELEMENTS(processes); i++)
        if (strcmp(state, "dead") == 0 ? !process_wait(processes[i], 0) : processes[i]->pid > 0)
            json_object_array_add(pids, json_object_new_int(processes[i]->pid));

    char device[32];
    snprintf(device, sizeof device, "/dev/loop%u", record->loop.number);
    json_object_object_add(status, "state", json_text(state));
    json_object_object_add(status, "reason", json_text(reason));
    json_object_object_add(status, "pids", pids);
    json_object_object_add(status, "device", record->loop.sequence ? json_text(device) : NULL);
    json_object_object_add(status, "fs_type", *record->fs_type ? json_text(record->fs_type) : NULL);
    json_object_object_add(status, "overlay_directories", report_directories(record));
    json_object_object_add(status, "paths", json_object_new_array());
    json_object_object_add(status, "features", json_object_new_object());
    json_object_object_add(status, "warnings", json_object_new_array());
    return status;
}

json_object *report_features(const struct stats *stats)
{
    static const char *const names[] = {
        [FEATURE_OFF] = "off",
        [FEATURE_ON] = "on",
        [FEATURE_PENDING] = "pending",
        [FEATURE_FAILED] = "failed",
    };
    json_object *all = json_object_new_object();
    for (size_t i = 0; i < G_N_ELEMENTS(features); i++) {
        char reason[FEATURE_REASON_SIZE];
        json_object *one = json_object_new_object();
        json_object_object_add(one, "state", json_text(names[read_feature(stats, i, reason)]));
        json_object_object_add(one, "reason", json_text(reason));
        json_object_object_add(all, features[i].name, one);
    }
    return all;
}

json_object *report_strings(const GPtrArray *strings)
{
    json_object *array = json_object_new_array();
    for (unsigned i = 0; i < strings->len; i++)
        json_object_array_add(array, json_text(strings->pdata[i]));
    return array;
}

char *report_failures(const struct stats *stats)
{
    GString *all = g_string_new(NULL);
    char reason[FEATURE_REASON_SIZE];
    for (size_t i = 0; i < G_N_ELEMENTS(features); i++)
        if (read_feature(stats, i, reason) == FEATURE_FAILED)
            g_string_append_printf(all, "%s%s: %s", all->len ? "; " : "", features[i].name, reason);
    return g_string_free(all, all->len == 0);
}

/* In seconds; 0 if there is no such moment. */
static json_object *report_age(uint64_t moment_us)
{
    uint64_t now = now_us();
    double age = moment_us && moment_us < now ? (double)(now - moment_us) / US_PER_SECOND : 0;
    char text[32];
    snprintf(text, sizeof text, "%.3f", age);
    return json_object_new_double_s(age, text);
}

void report_add_warnings(json_object *warnings, const struct stats *stats)
{
    uint64_t lost = stats->drain_errors;
    if (lost) {
        g_autofree char *text = g_strdup_printf("%" PRIu64 " writes have been lost", lost);
        json_object_array_add(warnings, json_text(text));
    }
    uint64_t grown_size = stats->grown_size;
    if (grown_size) {
        g_autofree char *text = g_strdup_printf(GROWN_NOTICE, grown_size);
        json_object_array_add(warnings, json_text(text));
    }
    /* It stays, because a target never says that the shortage is over. */
    if (stats->thin_warning_us)
        json_object_array_add(warnings,
                              json_text("the target has warned that its thin pool is running out "
                                        "of space: add some there, or writes will fail"));
}

static json_object *report_path(const char *portal, const struct path_stats *path)
{
    static const char *const names[] = {
#define X(constant, name) [constant] = #name,
        PATH_STATES(X)
#undef X
    };
    int state = path->state, preference = path->preference;
    char reason[FEATURE_REASON_SIZE];
    feature_get(&path->usable, reason);
    json_object *object = json_object_new_object();
    json_object_object_add(object, "portal", json_text(portal));
    json_object_object_add(object, "state", json_text(names[state]));
    json_object_object_add(object, "reason", json_text(reason));
    json_object_object_add(object, "optimized",
                           preference == PREFERENCE_NONE
                               ? NULL
                               : json_object_new_boolean(preference == PREFERENCE_OPTIMIZED));
    add_number(object, "failures", path->failures);
    return object;
}

json_object *report_paths_of(const struct options *options, const struct stats *stats)
{
    json_object *paths = json_object_new_array();
    for (unsigned i = 0; i < options_path_count(options); i++)
        json_object_array_add(paths,
                              report_path(options_path_portal(options, i), &stats->paths[i]));
    return paths;
}

void report_add_path_warnings(json_object *warnings, const struct options *options,
                              const struct stats *stats)
{
    /* The state of the mount tells of a lone path. */
    for (unsigned i = 0; options->portal_count > 0 && i < options_path_count(options); i++) {
        int state = stats->paths[i].state;
        if (state != PATH_DOWN && state != PATH_FOREIGN)
            continue;
        g_autofree char *text = g_strdup_printf(
            "the path through %s %s", options_path_portal(options, i),
            state == PATH_DOWN ? "is down" : "may lead to another LUN, and is not used");
        json_object_array_add(warnings, json_text(text));
    }
}

/* The upper bound of the bucket in which the percentile lies. */
static uint64_t percentile_us(const uint64_t *buckets, uint64_t count, unsigned percent)
{
    uint64_t seen = 0;
    for (unsigned i = 0; i < LATENCY_BUCKETS && count; i++) {
        seen += buckets[i];
        if (seen * 100 >= count * percent)
            return UINT64_C(1) << i;
    }
    return 0;
}

static json_object *report_latency(const struct latency *latency)
{
    json_object *object = json_object_new_object(), *array = json_object_new_array();
    uint64_t buckets[LATENCY_BUCKETS], count = 0;
    for (unsigned i = 0; i < LATENCY_BUCKETS; i++) {
        buckets[i] = latency->buckets[i];
        count += buckets[i];
        json_object_array_add(array, json_object_new_uint64(buckets[i]));
    }
    add_number(object, "count", count);
    add_number(object, "total_us", latency->total_us);
    add_number(object, "p50_us", percentile_us(buckets, count, 50));
    add_number(object, "p99_us", percentile_us(buckets, count, 99));
    json_object_object_add(object, "buckets", array);
    return object;
}

void report_add_waits(json_object *object, const struct stats *stats)
{
    uint64_t thin_us = stats->thin_warning_us;
    json_object_object_add(object, "oldest_command_seconds", report_age(stats->oldest_command_us));
    json_object_object_add(object, "frozen_seconds", report_age(stats->frozen_us));
    /* Not 0 for none, which would read as a warning of just now. */
    json_object_object_add(object, "thin_warning_seconds", thin_us ? report_age(thin_us) : NULL);
    json_object_object_add(object, "read_latency", report_latency(&stats->read_latency));
}

static json_object *report_class(const struct class_stats *stats)
{
    json_object *object = json_object_new_object();
#define X(name, help) add_number(object, #name, stats->name);
    CLASS_COUNTERS(X)
    CLASS_GAUGES(X)
#undef X
    return object;
}

static json_object *report_classes(const struct stats *stats)
{
    json_object *all = json_object_new_object();
#define X(constant, name) \
    json_object_object_add(all, #name, report_class(&stats->classes[constant]));
    BLOCK_CLASSES(X)
#undef X
    return all;
}

json_object *report_stats(const struct record *record, const struct stats *stats)
{
    json_object *object = report_identity(record);
#define X(name, help) add_number(object, #name, stats->name);
    STATS_COUNTERS(X)
    STATS_GAUGES(X)
#undef X
    json_object_object_add(object, "classes", report_classes(stats));
    json_object_object_add(object, "oldest_held_seconds", report_age(stats->oldest_held_us));
    report_add_waits(object, stats);
    json_object_object_add(object, "fsync_latency", report_latency(&stats->fsync_latency));
    json_object_object_add(object, "flush_latency", report_latency(&stats->flush_latency));
    return object;
}

bool state_is_healthy(const char *state)
{
    return strcmp(state, "ok") == 0 || strcmp(state, "frozen") == 0;
}

/* The user's own choices, such as bpf=off or a directory as the source, need no remark. */
static bool is_worth_a_note(json_object *feature)
{
    const char *reason = json_get_text(feature, "reason");
    bool chosen = (strchr(reason, '=') && !strchr(reason, ' ')) ||
                  g_str_has_prefix(reason, "the source is") ||
                  g_str_has_prefix(reason, "attached as");
    return strcmp(json_get_text(feature, "state"), "on") != 0 && !chosen;
}

void report_log_notes(json_object *report)
{
    json_object_object_foreach(json_object_object_get(report, "features"), name, feature)
    {
        if (is_worth_a_note(feature))
            log_info("note: %s is %s: %s", name, json_get_text(feature, "state"),
                     json_get_text(feature, "reason"));
    }
    json_object *warnings = json_object_object_get(report, "warnings");
    for (size_t i = 0; i < json_count(warnings); i++)
        log_warning("warning: %s", json_text_at(warnings, i));
}
