#include "cli/features.h"

#include <stdio.h>
#include <string.h>

#include "cli/format.h"
#include "common/log.h"

static const char *warning_at(json_object *warnings, size_t index)
{
    return json_object_get_string(json_object_array_get_idx(warnings, index));
}

void print_features(json_object *report)
{
    json_object_object_foreach(json_object_object_get(report, "features"), name, feature)
    {
        printf("  %-12s %-8s ", name, json_get_text(feature, "state"));
        print_text(json_get_text(feature, "reason"));
        putchar('\n');
    }
    json_object *warnings = json_object_object_get(report, "warnings");
    for (size_t i = 0; i < json_count(warnings); i++) {
        fputs("  warning: ", stdout);
        print_text(warning_at(warnings, i));
        putchar('\n');
    }
}

/* The user's own choices, such as bpf=off or a directory as the source, need no remark. */
static bool is_worth_a_note(json_object *feature)
{
    const char *reason = json_get_text(feature, "reason");
    bool chosen = (strchr(reason, '=') && !strchr(reason, ' ')) ||
                  strcmp(reason, "the source is a directory") == 0;
    return strcmp(json_get_text(feature, "state"), "on") != 0 && !chosen;
}

void note_missing_features(json_object *report)
{
    json_object_object_foreach(json_object_object_get(report, "features"), name, feature)
    {
        if (is_worth_a_note(feature))
            log_info("note: %s is %s: %s", name, json_get_text(feature, "state"),
                     json_get_text(feature, "reason"));
    }
    json_object *warnings = json_object_object_get(report, "warnings");
    for (size_t i = 0; i < json_count(warnings); i++)
        log_warning("warning: %s", warning_at(warnings, i));
}
