#include "common/text.h"

#include <glib.h>
#include <stdio.h>
#include <string.h>

void text_make_printable(char *out, size_t size, const char *raw)
{
    size_t used = 0;
    while (*raw) {
        gunichar character = g_utf8_get_char_validated(raw, -1);
        gboolean plain = g_unichar_validate(character) && !g_unichar_iscntrl(character);
        size_t width = plain ? (size_t)(g_utf8_next_char(raw) - raw) : strlen("\\xNN");
        if (used + width >= size)
            break;
        if (plain)
            memcpy(out + used, raw, width);
        else
            snprintf(out + used, width + 1, "\\x%02x", (unsigned char)*raw);
        raw += plain ? width : 1;
        used += width;
    }
    out[used] = '\0';
}
