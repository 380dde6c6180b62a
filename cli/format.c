#include "cli/format.h"

#include <glib.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "common/util.h"

struct short_text format_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= KIB && unit + 1 < G_N_ELEMENTS(units); unit++)
        value /= KIB;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, value, units[unit]);
    return result;
}

struct short_text format_duration(uint64_t duration_us)
{
    static const struct {
        const char *name;
        uint64_t length_us, from_us;
        int decimals;
    } units[] = {
        {"days", 86400 * US_PER_SECOND, 2 * 86400 * US_PER_SECOND, 0},
        {"h", 3600 * US_PER_SECOND, 2 * 3600 * US_PER_SECOND, 0},
        {"min", 60 * US_PER_SECOND, 2 * 60 * US_PER_SECOND, 0},
        {"s", US_PER_SECOND, US_PER_SECOND, 1},
        {"ms", US_PER_MS, US_PER_MS, 1},
        {"us", 1, 0, 0},
    };
    size_t i = 0;
    while (duration_us < units[i].from_us)
        i++;
    struct short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", units[i].decimals,
             (double)duration_us / (double)units[i].length_us, units[i].name);
    return result;
}

struct short_text format_age(json_object *report, const char *key)
{
    double seconds = json_object_get_double(json_object_object_get(report, key));
    return seconds > 0 ? format_duration((uint64_t)(seconds * US_PER_SECOND))
                       : (struct short_text){"-"};
}

void print_text(const char *raw)
{
    size_t size = 4 * strlen(raw) + 1;
    g_autofree char *printable = g_malloc(size);
    text_make_printable(printable, size, raw);
    fputs(printable, stdout);
}
