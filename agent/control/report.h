/* Status and statistics as JSON. */
#pragma once

#include "agent/config/options.h"
#include "agent/control/protocol.h"
#include "agent/control/registry.h"
#include "common/stats.h"

/* What the record alone tells, with no features and no warnings yet. */
json_object *report_status(const struct record *record, const char *state, const char *reason);

json_object *report_features(const struct stats *stats);
json_object *report_strings(const GPtrArray *strings);

/* Appends to the array what the counters call for. */
void report_add_warnings(json_object *warnings, const struct stats *stats);

json_object *report_paths_of(const struct options *options, const struct stats *stats);

/* Appends to the array a warning for each path that could not take over. */
void report_add_path_warnings(json_object *warnings, const struct options *options,
                              const struct stats *stats);

/* Adds the members that a status and the statistics share: what waits, and for how long. */
void report_add_waits(json_object *object, const struct stats *stats);

/* "NAME: REASON; ..." for every feature that has failed, or NULL. The caller frees it. */
char *report_failures(const struct stats *stats);

json_object *report_stats(const struct record *record, const struct stats *stats);

bool state_is_healthy(const char *state);

/* Logs the warnings of a status, and each feature that is not on against the user's wish. */
void report_log_notes(json_object *report);
