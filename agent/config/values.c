#include "agent/config/values.h"

#include <glib.h>
#include <string.h>

#include "agent/config/options.h"
#include "common/util.h"

#define DIGITS "0123456789"
#define NO_BREAK_SPACE "\u00a0" /* as in a figure that is pasted from a web page */

struct unit {
    const char *names; /* separated by spaces */
    uint64_t factor;
};

static bool is_one_of(const char *word, const char *names)
{
    g_auto(GStrv) list = g_strsplit(names, " ", -1);
    for (char **name = list; *name; name++)
        if (g_ascii_strcasecmp(word, *name) == 0)
            return true;
    return false;
}

bool parse_switch(const char *text, bool *value)
{
    bool on = is_one_of(text, "on yes true 1");
    if (!on && !is_one_of(text, "off no false 0"))
        return false;
    *value = on;
    return true;
}

bool parse_number(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
    guint64 number;
    if (!g_ascii_string_to_unsigned(text, 10, least, most, &number, NULL))
        return false;
    *value = number;
    return true;
}

/* `units` ends with a null name, whose factor is that of a bare number. */
static bool parse_quantity(const char *text, const struct unit *units, uint64_t *value)
{
    size_t whole = strspn(text, DIGITS);
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    if (whole + fraction == 0)
        return false;
    size_t length = whole + (fraction ? 1 + fraction : 0);
    g_autofree char *number = g_strndup(text, length);

    const char *name = text + length + strspn(text + length, " \t");
    if (g_str_has_prefix(name, NO_BREAK_SPACE))
        name += strlen(NO_BREAK_SPACE);
    while (units->names && !is_one_of(name, units->names))
        units++;
    if (!units->names && *name)
        return false;

    double product = g_ascii_strtod(number, NULL) * (double)units->factor + 0.5;
    if (product >= 0x1p62)
        return false;
    *value = (uint64_t)product;
    return true;
}

bool parse_size(const char *text, uint64_t *bytes)
{
    static const struct unit units[] = {
        {"b bytes", 1},
        {"k kb ki kib", KIB},
        {"m mb mi mib", MIB},
        {"g gb gi gib", KIB * MIB},
        {"t tb ti tib", MIB * MIB},
        {NULL, 1},
    };
    return parse_quantity(text, units, bytes);
}

bool parse_duration_us(const char *text, uint64_t *duration_us)
{
    static const struct unit units[] = {
        {"ms msec", US_PER_MS},
        {"s sec secs second seconds", US_PER_SECOND},
        {"m min mins minute minutes", 60 * US_PER_SECOND},
        {"h hr hour hours", 3600 * US_PER_SECOND},
        {NULL, US_PER_SECOND},
    };
    return parse_quantity(text, units, duration_us);
}

bool is_plain_name(const char *text)
{
    size_t length = strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.-");
    return g_ascii_isalnum(*text) && !text[length] && length < PLAIN_NAME_SIZE;
}
