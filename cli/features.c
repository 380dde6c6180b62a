#include "cli/features.h"

#include <stdio.h>

#include "cli/format.h"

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
        print_text(json_text_at(warnings, i));
        putchar('\n');
    }
}
