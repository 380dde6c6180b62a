#include "cli/prometheus.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "agent/control/report.h"
#include "common/util.h"

/* Prints the rest of a sample, after the label `portal`. */
typedef void path_sample(json_object *path);

struct metric {
    const char *name, *type, *help;
    const char *key; /* in the statistics; NULL for what comes from the status */
    void (*print)(const char *name, json_object *mount, json_object *value);
    const char *class_key; /* in place of `print`: what to take from each class */
    path_sample *of_path;  /* or this, for each path */
};

/* Prints NAME{mountpoint="..." and leaves the braces open. */
static void open_sample(const char *name, const char *suffix, json_object *mount)
{
    printf("%s%s{mountpoint=\"", name, suffix);
    for (const char *byte = json_get_text(mount, "mountpoint"); *byte; byte++) {
        if (*byte == '\\' || *byte == '"' || *byte == '\n')
            putchar('\\');
        putchar(*byte == '\n' ? 'n' : *byte);
    }
    putchar('"');
}

static void print_number(const char *name, json_object *mount, json_object *value)
{
    open_sample(name, "", mount);
    printf("} %s\n", json_line(value));
}

static void print_health(const char *name, json_object *mount, json_object *status)
{
    open_sample(name, "", mount);
    printf("} %d\n", state_is_healthy(json_get_text(status, "state")));
}

static void print_state(const char *name, json_object *mount, json_object *status)
{
    open_sample(name, "", mount);
    printf(",state=\"%s\"} 1\n", json_get_text(status, "state"));
}

static void print_feature_states(const char *name, json_object *mount, json_object *status)
{
    json_object_object_foreach(json_object_object_get(status, "features"), key, feature)
    {
        open_sample(name, "", mount);
        printf(",feature=\"%s\",state=\"%s\"} 1\n", key, json_get_text(feature, "state"));
    }
}

static void print_by_path(const char *name, json_object *status, path_sample *finish)
{
    json_object *paths = json_object_object_get(status, "paths");
    for (size_t i = 0; i < json_count(paths); i++) {
        json_object *path = json_object_array_get_idx(paths, i);
        open_sample(name, "", status);
        printf(",portal=\"%s\"", json_get_text(path, "portal"));
        finish(path);
    }
}

static void finish_path_state(json_object *path)
{
    printf(",state=\"%s\"} 1\n", json_get_text(path, "state"));
}

static void finish_path_up(json_object *path)
{
    const char *state = json_get_text(path, "state");
    printf("} %d\n", strcmp(state, "down") != 0 && strcmp(state, "foreign") != 0);
}

static void finish_path_failures(json_object *path)
{
    printf("} %" PRIu64 "\n", json_get_number(path, "failures"));
}

static void print_by_class(const char *name, json_object *mount, json_object *classes,
                           const char *key)
{
    json_object_object_foreach(classes, class_name, numbers)
    {
        open_sample(name, "", mount);
        printf(",class=\"%s\"} %" PRIu64 "\n", class_name, json_get_number(numbers, key));
    }
}

static void print_histogram(const char *name, json_object *mount, json_object *latency)
{
    json_object *buckets = json_object_object_get(latency, "buckets");
    uint64_t count = 0;
    for (size_t i = 0; i < json_count(buckets); i++) {
        count += json_object_get_uint64(json_object_array_get_idx(buckets, i));
        open_sample(name, "_bucket", mount);
        if (i + 1 < json_count(buckets))
            printf(",le=\"%.6f\"} %" PRIu64 "\n", (double)(UINT64_C(1) << i) / US_PER_SECOND,
                   count);
        else
            printf(",le=\"+Inf\"} %" PRIu64 "\n", count);
    }
    open_sample(name, "_sum", mount);
    printf("} %.6f\n", (double)json_get_number(latency, "total_us") / US_PER_SECOND);
    open_sample(name, "_count", mount);
    printf("} %" PRIu64 "\n", count);
}

#define COUNTER(name, help) {"bass_" #name "_total", "counter", help, #name, .print = print_number},
#define GAUGE(name, help) {"bass_" #name, "gauge", help, #name, .print = print_number},
#define CLASS_COUNTER(name, help) \
    {"bass_class_" #name "_total", "counter", help, "classes", .class_key = #name},
#define CLASS_GAUGE(name, help) {"bass_class_" #name, "gauge", help, "classes", .class_key = #name},

static const struct metric metrics[] = {
    {"bass_healthy", "gauge", "1 if the mount is ok or frozen", NULL, .print = print_health},
    {"bass_state", "gauge", "1 for the state that the mount is in", NULL, .print = print_state},
    {"bass_feature", "gauge", "1 for the state that a feature is in", NULL,
     .print = print_feature_states},
    {"bass_path_state", "gauge", "1 for the state that a path is in", NULL,
     .of_path = finish_path_state},
    {"bass_path_up", "gauge", "0 if a path is down, or may lead to another LUN", NULL,
     .of_path = finish_path_up},
    {"bass_path_failures_total", "counter", "Times that a path has gone down", NULL,
     .of_path = finish_path_failures},
    {"bass_fsync_latency_seconds", "histogram", "Syncs as programs see them in the overlay",
     "fsync_latency", .print = print_histogram},
    {"bass_flush_latency_seconds", "histogram", "Flushes of the volume", "flush_latency",
     .print = print_histogram},
    {"bass_read_latency_seconds", "histogram", "Reads of the volume", "read_latency",
     .print = print_histogram},
    GAUGE(oldest_held_seconds, "The age of the oldest held write")              //
    GAUGE(oldest_command_seconds, "The age of the oldest unanswered command")   //
    GAUGE(frozen_seconds, "The age of the present freeze")                      //
    GAUGE(thin_warning_seconds, "The age of the last warning of the thin pool") //
    STATS_GAUGES(GAUGE)                                                         //
    STATS_COUNTERS(COUNTER)                                                     //
    CLASS_GAUGES(CLASS_GAUGE)                                                   //
    CLASS_COUNTERS(CLASS_COUNTER)                                               //
};

void print_prometheus(json_object *mounts)
{
    for (const struct metric *metric = metrics; metric < metrics + G_N_ELEMENTS(metrics);
         metric++) {
        printf("# HELP %s %s\n", metric->name, metric->help);
        printf("# TYPE %s %s\n", metric->name, metric->type);
        for (size_t i = 0; i < json_count(mounts); i++) {
            json_object *mount = json_object_array_get_idx(mounts, i), *value = mount;
            if (metric->key)
                value = json_object_object_get(json_object_object_get(mount, "stats"), metric->key);
            if (value && metric->class_key)
                print_by_class(metric->name, mount, value, metric->class_key);
            else if (metric->of_path)
                print_by_path(metric->name, mount, metric->of_path);
            else if (value)
                metric->print(metric->name, mount, value);
        }
    }
}
