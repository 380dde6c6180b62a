/* What the libFuzzer targets share. */
#pragma once

#include <glib.h>
#include <stdint.h>
#include <string.h>

#include "common/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Fills the error with junk, so that a failure which does not set it shows. */
static inline struct error *unset(struct error *error)
{
    memset(error->text, '\n', sizeof error->text);
    return error;
}

/* A failure comes with one line of printable text. Returns whether the call succeeded. */
static inline gboolean succeeded(int result, const struct error *error)
{
    if (result >= 0)
        return TRUE;
    g_assert(error->text[0] && memchr(error->text, '\0', sizeof error->text));
    g_assert(g_utf8_validate(error->text, -1, NULL));
    for (const char *letter = error->text; *letter; letter++)
        g_assert(!g_ascii_iscntrl(*letter));
    return FALSE;
}
