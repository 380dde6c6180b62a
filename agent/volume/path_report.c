#include "agent/volume/path_report.h"

#include <string.h>

#include "common/log.h"

/* A check of the path in use can fail while the connection is well. That is what counts. */
static enum path_state shown_state(const struct paths *paths, unsigned index)
{
    enum path_state state = paths->each[index].state;
    bool is_in_use = paths->is_connected && index == paths->current;
    return is_in_use && state != PATH_TRANSITIONING ? PATH_ACTIVE : state;
}

static bool is_fault(enum path_state state)
{
    return state == PATH_DOWN || state == PATH_FOREIGN;
}

/* A path that flaps gets two lines in all: it is not said to be back until it is steady. */
static void log_change(struct path_report *report, const struct path *path, unsigned index,
                       enum path_state state, uint64_t now)
{
    const char *portal = options_path_portal(report->options, index);
    enum path_state *logged = &report->logged[index];
    if (is_fault(state) && state != *logged) {
        log_warning("the path through %s cannot be used: %s", portal, path->problem.text);
        *logged = state;
    } else if (is_fault(*logged) && path_is_steady(path, now)) {
        log_info("the path through %s is back", portal);
        *logged = PATH_READY;
    }
}

static void publish(struct path_report *report, const struct path *path, unsigned index,
                    enum path_state state)
{
    struct path_stats *stats = &report->stats->paths[index];
    const char *problem = state > PATH_READY ? path->problem.text : "";
    if (strcmp(problem, report->problems[index].text) != 0) {
        error_set(&report->problems[index], "%s", problem);
        feature_set(&stats->usable, *problem ? FEATURE_FAILED : FEATURE_ON, "%s", problem);
    }
    atomic_store_explicit(&stats->state, state, memory_order_release);
    atomic_store_explicit(&stats->preference, path->preference, memory_order_relaxed);
    stats_set(&stats->failures, path->failures);
}

void report_paths(struct path_report *report, const struct paths *paths, uint64_t now)
{
    if (paths->is_connected && paths->current != report->active) {
        report->active = paths->current;
        stats_add(&report->stats->failovers, 1);
        log_info("the path through %s is now in use",
                 options_path_portal(report->options, paths->current));
    }
    for (unsigned i = 0; i < paths->count; i++) {
        enum path_state state = shown_state(paths, i);
        publish(report, &paths->each[i], i, state);
        if (paths->count > 1)
            log_change(report, &paths->each[i], i, state, now);
    }
}

struct path_report path_report_new(const struct options *options, struct stats *stats,
                                   const struct paths *paths, uint64_t now)
{
    struct path_report report = {.options = options, .stats = stats, .active = paths->current};
    /* An earlier volume may have left its reasons. */
    for (unsigned i = 0; i < paths->count; i++)
        feature_set(&stats->paths[i].usable, FEATURE_ON, "%s", "");
    report_paths(&report, paths, now);
    return report;
}
