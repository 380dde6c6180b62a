#include "agent/status.h"

#include "agent/control/report.h"
#include "common/util.h"

struct status {
    struct status_config config;
    _Atomic bool stopping;
};

struct status *status_new(const struct status_config *config)
{
    struct status *status = g_new(struct status, 1);
    *status = (struct status){.config = *config};
    return status;
}

void status_free(struct status *status)
{
    g_free(status);
}

void status_set_stopping(struct status *status, bool stopping)
{
    status->stopping = stopping;
}

/* From the bottom up, because a fault below causes those above. NULL if there is none. */
static char *find_trouble(const struct status_config *config)
{
    char *failures = report_failures(config->stats);
    if (failures)
        return failures;
    if (file_system_has_new_errors(config->fs))
        return g_strdup("ext4 has met errors: see dmesg, then unmount it and run e2fsck");
    if (file_system_has_shut_down(config->fs) || visible_has_shut_down(config->visible))
        return g_strdup("XFS has shut down: see dmesg, then unmount with --force and mount again");
    if (visible_has_super_option(config->visible, "nobarrier"))
        return g_strdup(
            "after a remount with nobarrier, fsync is not durable: remount with barrier");
    if (remount_is_partial(config->remount))
        return g_strdup("the file system below has not followed a remount: see the log");
    return visible_find_exposure(config->visible);
}

static json_object *report_state(const struct status *status)
{
    const struct record *record = status->config.record;
    bool stopping = status->stopping;
    /* The watchdog has gone by the time that the volume is asked to end. */
    g_autofree char *trouble = stopping && process_is_stopped(&record->volume)
                                   ? process_describe_silence(&record->volume, "the volume process")
                                   : find_trouble(&status->config);
    if (stopping)
        return report_status(record, "stopping", trouble ?: "writing everything out");
    if (trouble)
        return report_status(record, "degraded", trouble);
    if (freeze_state(status->config.freeze) == FREEZE_ON)
        return report_status(record, "frozen", "writers wait until 'bassctl thaw'");
    return report_status(record, "ok", "");
}

static json_object *report_warnings(const struct status_config *config)
{
    g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
    for (unsigned i = 0; i < config->warnings->len; i++)
        g_ptr_array_add(texts, g_strdup(config->warnings->pdata[i]));
    visible_warn_of_modes(config->visible, texts);
    json_object *warnings = report_strings(texts);
    if (file_system_had_errors(config->fs))
        json_object_array_add(warnings,
                              json_text("ext4 recorded errors before this mount: run e2fsck"));
    if (freeze_state(config->freeze) == FREEZE_EXPIRED)
        json_object_array_add(
            warnings, json_text("the last freeze ended at its time limit, not by 'bassctl thaw'"));
    report_add_warnings(warnings, config->stats);
    report_add_path_warnings(warnings, config->options, config->stats);
    return warnings;
}

json_object *status_report(const struct status *status)
{
    const struct status_config *config = &status->config;
    json_object *report = report_state(status);
    bool read_only = config->options->read_only || visible_has_super_option(config->visible, "ro");
    uint64_t uptime = (now_us() - config->started_us) / US_PER_SECOND;
    json_object_object_add(report, "paths", report_paths_of(config->options, config->stats));
    json_object_object_add(report, "features", report_features(config->stats));
    json_object_object_add(report, "warnings", report_warnings(config));
    json_object_object_add(report, "read_only", json_object_new_boolean(read_only));
    json_object_object_add(report, "options", json_text(config->option_list ?: ""));
    json_object_object_add(report, "uptime_seconds", json_object_new_uint64(uptime));
    json_object_object_add(report, "version", json_text(BASS_VERSION));
    report_add_waits(report, config->stats);
    return report;
}

static void add_file(const struct overlay_file *file, void *files)
{
    json_object *object = json_object_new_object();
    json_object_object_add(object, "path", json_text(file->path));
    json_object_object_add(object, "mode",
                           json_text(file->absorbing ? "absorbing" : "passthrough"));
    json_object_object_add(object, "forwarded", json_object_new_boolean(file->forwarded));
    json_object_object_add(object, "reason", json_text(file->reason));
    json_object_object_add(object, "held_bytes", json_object_new_uint64(file->held_bytes));
    json_object_object_add(object, "ring", json_object_new_boolean(!file->no_ring));
    json_object_object_add(object, "ring_reason",
                           json_text(file->no_ring ?: "a program has asked for it"));
    json_object_object_add(object, "ring_writes", json_object_new_uint64(file->ring_writes));
    json_object_array_add(files, object);
}

json_object *status_answer(enum request request, void *context)
{
    const struct status *status = context;
    if (request == REQUEST_STATUS)
        return status_report(status);
    if (request != REQUEST_STATS && request != REQUEST_STATS_WITH_FILES)
        return NULL;
    json_object *stats = report_stats(status->config.record, status->config.stats);
    if (request == REQUEST_STATS_WITH_FILES) {
        json_object *files = json_object_new_array();
        visible_list_files(status->config.visible, add_file, files);
        json_object_object_add(stats, "files", files);
    }
    return stats;
}
